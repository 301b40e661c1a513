"""Every config key, with its type and default."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from pytest_vf.errors import ConfigError, suggest

M = TypeVar("M", bound=BaseModel)
Table = dict[str, Any]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _no_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Names = Annotated[list[str], BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_bool)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_no_bool)]
DialectName = Literal["chat", "responses", "messages"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Sampling(Settings):
    """What is set here replaces what the agent asks for; the rest is left to it."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: Count | None = None
    reasoning_effort: str | None = None
    stop: Names | None = None
    extra: Table = {}


class Limits(Settings):
    max_turns: Count | None = None
    max_tokens: Count | None = None
    timeout: Seconds | None = 3600


class Provider(Settings):
    timeout: Seconds = 600
    retries: Annotated[int, Field(ge=0)] = 5
    stream: bool = False


class Local(Settings):
    quantization: str | None = None


class Variant(Settings):
    """The keys that may differ between the cells of one run."""

    base_url: str | None = None
    dialect: DialectName | None = None
    api_key_env: str | None = None
    system_prompt: str | None = None
    prompt_template: str | None = None
    sampling: Sampling = Sampling()
    limits: Limits = Limits()
    provider: Provider = Provider()
    taskset: Table = {}
    tasksets: dict[str, Table] = {}
    harnesses: dict[str, Table] = {}
    runtimes: dict[str, Table] = {}

    @field_validator("prompt_template")
    @classmethod
    def _has_placeholder(cls, template: str | None) -> str | None:
        if template is not None and "{prompt}" not in template:
            raise ValueError("must contain {prompt}")
        return template

    @field_validator("base_url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url


class Config(Variant):
    model: Names = []
    harness: Names = []
    runtime: Names = []
    variant: Names = []
    tasks: Count | None = None
    seed: int | None = None
    rollouts: Count = 1
    concurrency: Count = 64
    sandboxes: Count | None = None
    out: str | None = None
    local: Local = Local()
    variants: dict[str, Table] = {}

    def under(self, variant: str | None) -> Self:
        """This config with a variant's overrides on top."""
        if variant is None:
            return self
        if variant not in self.variants:
            raise ConfigError(f"No variant {variant!r} under [variants]. {suggest(variant, self.variants)}")
        return self.model_validate(merge(self.model_dump(), self.variants[variant]))


def merge(base: Table, top: Mapping[str, Any]) -> Table:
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
    """One line for each problem, without the values: one of them may be a secret."""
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
    for part in path[:-1]:
        inner = _section(model, part)
        if inner is None:
            return ""
        model = inner
    for name in model.model_fields:
        if (inner := _section(model, name)) and path[-1] in inner.model_fields:
            return f"Did you mean '{name}.{path[-1]}'?"
    return suggest(path[-1], model.model_fields)


def _section(model: type[BaseModel], name: str) -> type[BaseModel] | None:
    kind = model.model_fields[name].annotation if name in model.model_fields else None
    return kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None
