"""What all settings share: strict models, merging, and errors that name the key."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pytest_vf.errors import ConfigError, suggest

M = TypeVar("M", bound=BaseModel)
Table = dict[str, Any]
AXES = ("model", "harness", "runtime", "variant")
"""The config keys whose values multiply a taskset into cells."""


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Names = Annotated[list[str], BeforeValidator(as_list)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_bool)]
Amount = Annotated[float, Field(gt=0), BeforeValidator(_no_bool)]
Seconds = Amount


class Settings(BaseModel):
    """The base of every table of settings. It is frozen, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def merge(base: Table, top: Mapping[str, Any]) -> Table:
    """Return `base` with `top` laid over it. Tables are merged key by key, and other values replaced."""
    merged = dict(base)
    for key, value in top.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def validate(model: type[M], values: Mapping[str, Any], *, prefix: str = "", source: str = "") -> M:
    """Build settings, or raise an error that names each wrong key as the user wrote it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = "\n".join(explain(error, model, prefix))
        raise ConfigError(f"{source}: {problems}" if source else problems) from None


def explain(error: ValidationError, model: type[BaseModel], prefix: str = "") -> list[str]:
    """Return a line for each problem. It shows no values, since one of them may be a secret."""
    lines = []
    for problem in error.errors():
        path = [str(part) for part in problem["loc"]]
        key = prefix + ".".join(path)
        if problem["type"] == "extra_forbidden":
            lines.append(f"unknown key {key!r}. {_suggest_key(model, path)}")
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            lines.append(f"{key.rstrip('.')}: {reason}" if key else reason)
    return lines


def _suggest_key(model: type[BaseModel], path: list[str]) -> str:
    """Suggest what an unknown key was meant to be: a key of a nested table, or one spelled alike."""
    for part in path[:-1]:
        inner = _section(model, part)
        if inner is None:
            return ""
        model = inner
    for name in model.model_fields:
        inner = _section(model, name)
        if inner and path[-1] in inner.model_fields:
            return f"Did you mean '{name}.{path[-1]}'?"
    return suggest(path[-1], [field.alias or name for name, field in model.model_fields.items()])


def _section(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    """Return the model of the nested table of this name, if there is one."""
    kind = model.model_fields[name].annotation if name in model.model_fields else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None
