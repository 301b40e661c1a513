"""Tools as authors write them: methods of a task or of a toolset."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Self, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    create_model,
)

from pytest_vf.agents.prompts import as_parts
from pytest_vf.errors import DataError
from pytest_vf.interception.toolbox import LocalTool, schema_of
from pytest_vf.records.messages import MCP_PREFIX, Content, Tool
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.identity import SCALARS, to_json_value
from pytest_vf.tasks.marks import is_async, marks_of, method_of

_LONGEST_NAME = 64 - len(MCP_PREFIX)  # what the providers take
_JSON_TYPES = {"dict": "object", "list": "array", "tuple": "array", "float": "number", "int": "integer"}
_JSON_TYPES |= {"str": "string", "bool": "boolean"}
_ARGS_SECTION = re.compile(r"^Args:\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ARGS_ENTRY = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t].*)*)", re.MULTILINE)


class Toolset(BaseModel):
    """Tools that several tasks share. A task gets them by having a field that holds one.

    Each episode has its own copy of the fields. Attributes that start with `_` are shared by all.
    """

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        copy = self.__copy__()
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)


class RemoteToolset(Toolset):
    """Tools that something else serves, over a connection that lasts one episode."""

    @property
    def has_tools(self) -> bool:
        return True

    @property
    def needs_runtime(self) -> bool:
        return False

    async def connect(self, runtime: Runtime | None, stack: AsyncExitStack) -> list[LocalTool]:
        raise NotImplementedError


@dataclass(frozen=True)
class ToolMethod:
    """A method that is marked as a tool, with a model of the arguments that it takes."""

    name: str
    description: str
    function: Callable[..., Any]
    is_async: bool
    parameters: type[BaseModel]
    given: dict[str, type]
    """The parameters that are not the model's: `Runtime` and `Trace`."""

    def arguments(self, values: BaseModel) -> dict[str, Any]:
        fields = self.parameters.model_fields
        return {str(field.alias): getattr(values, name) for name, field in fields.items()}


def owners_of(task: BaseModel) -> list[BaseModel]:
    """List what may have tools: the task, and the toolsets in its fields."""
    return [task] + [value for value in _values_of(task) if isinstance(value, Toolset)]


def _values_of(task: BaseModel) -> list[Any]:
    """List the objects in a task's fields. Plain values are skipped, since `isinstance` is slow here."""
    values = []
    for value in vars(task).values():
        if type(value) in SCALARS:
            continue
        if not isinstance(value, list):
            values.append(value)
        elif value:
            values += [item for item in value if type(item) not in SCALARS]
    return values


def declared_tools(task: BaseModel) -> list[Tool]:
    """List the tools that the task's fields hold as a `vf.Tool`, with no method behind them."""
    return [value for value in _values_of(task) if isinstance(value, Tool)]


def as_the_model_sees(tool: Tool) -> Tool:
    """Give a tool's schema the types of JSON. Some data sets name Python's, which providers refuse."""

    def mended(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        schema = schema | {
            key: mended(schema[key]) for key in ("items", "additionalProperties") if key in schema
        }
        properties = schema.get("properties")
        if isinstance(properties, dict):
            schema["properties"] = {name: mended(inner) for name, inner in properties.items()}
        kind = schema.get("type")
        if isinstance(kind, str):
            schema["type"] = _JSON_TYPES.get(kind, kind)
        return {key: value for key, value in schema.items() if (key, value) != ("type", "any")}

    return tool.model_copy(update={"parameters": mended(tool.parameters)})


def has_tools(task: BaseModel) -> bool:
    if declared_tools(task):
        return True
    return any(
        owner.has_tools if isinstance(owner, RemoteToolset) else tools_of(type(owner))
        for owner in owners_of(task)
    )


def tools_use_runtime(task: BaseModel) -> bool:
    owners = owners_of(task)
    by_method = any(Runtime in tool.given.values() for owner in owners for tool in tools_of(type(owner)))
    return by_method or any(isinstance(owner, RemoteToolset) and owner.needs_runtime for owner in owners)


@cache
def tools_of(cls: type) -> list[ToolMethod]:
    for name in getattr(cls, "__class_vars__", ()):
        if isinstance(getattr(cls, name, None), Toolset):
            raise DataError(f"{cls.__name__}.{name} must be a field, so that each episode gets its own copy.")
    return [_tool(cls, name) for name, mark in marks_of(cls).items() if mark.kind == "tool"]


def as_content(value: Any) -> Content:
    """Make a message's content of a tool's result. What is neither text nor an image becomes JSON."""
    pieces = value if isinstance(value, list | tuple) else [value]
    if any(map(_is_image, pieces)):
        return as_parts(piece if _is_image(piece) else str(as_content(piece)) for piece in pieces)
    if value is None:
        return "Done."
    if isinstance(value, str):
        return value
    return json.dumps(to_json_value(value, lenient=True), ensure_ascii=False)


def _is_image(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "image_url"


def _tool(cls: type, name: str) -> ToolMethod:
    where = f"{cls.__name__}.{name}"
    function = method_of(cls, name)
    if not name.isascii() or len(name) > _LONGEST_NAME:
        raise DataError(f"{where}: a tool's name must be ASCII, and at most {_LONGEST_NAME} characters.")
    description, described = _read_docstring(inspect.getdoc(getattr(cls, name)) or "")
    try:
        hints = get_type_hints(function, include_extras=True)
        given = {key: hint for key, hint in hints.items() if hint in (Runtime, Trace)}
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(list(inspect.signature(function).parameters.values())[1:]):
            key = parameter.name
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DataError(f"{where} must take its arguments by name, not by {parameter}.")
            if key in ("runtime", "trace") and key not in hints:
                raise DataError(
                    f"{where}: annotate {key!r} as vf.{key.title()}, or the model would supply it."
                )
            if key not in given:
                # By alias, since a parameter may have a name that pydantic keeps for itself.
                info = Field(alias=key, description=described[key]) if key in described else Field(alias=key)
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{number}"] = (Annotated[hints.get(key, str), info], default)
        parameters: Any = create_model(
            name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields
        )
        schema_of(parameters)
    except (NameError, PydanticUserError) as error:
        raise DataError(
            f"{where} has a parameter that JSON cannot describe: {str(error).splitlines()[0]}"
        ) from None
    if Runtime in given.values() and not is_async(function):
        raise DataError(f"{where} takes the runtime, so it must be `async def`.")
    return ToolMethod(name, description, function, is_async(function), parameters, given)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Split a docstring into the description, and what an `Args:` section says of each parameter."""
    section = _ARGS_SECTION.search(text)
    if section is None:
        return text, {}
    entries = _ARGS_ENTRY.findall(inspect.cleandoc(f"\n{section[1]}"))
    description = text.replace(section[0], "").strip()
    return description, {key: " ".join(said.split()) for key, said in entries}
