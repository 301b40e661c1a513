"""Gemini's declarations of tools, and its own kind of schema."""

from typing import Any

from pytest_vf.dialects.dialect import Request, present
from pytest_vf.dialects.gemini_parts import camel, listed
from pytest_vf.dialects.request_options import of_tools
from pytest_vf.records.messages import Json, Tool

_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}
_MODES = {"required": "ANY", "none": "NONE"}
_READ = ("name", "description", "parameters", "parametersJsonSchema")


def read_into(request: Request, tools: Any, config: Json) -> None:
    """Add the declared tools to the request, with the tool choice from its `functionCallingConfig`."""
    groups = list(map(camel, listed(tools)))
    kinds = {kind for group in groups for kind in group} - {"functionDeclarations"}
    request.untranslatable += [f"a tool of type {kind!r}" for kind in sorted(kinds)]
    declared = [camel(one) for group in groups for one in listed(group.get("functionDeclarations"))]
    for one in declared:
        schema = one.get("parametersJsonSchema") or as_json_schema(one.get("parameters"))
        request.tools.append(
            Tool(**present(name=one["name"], description=one.get("description"), parameters=schema))
        )
    request.options |= of_tools(declared, _READ)
    mode = config.get("mode", "").upper()
    allowed = config.get("allowedFunctionNames") or []
    if mode == "ANY" and len(allowed) == 1:
        request.tool_choice = {"name": allowed[0]}
    else:
        request.tool_choice = _CHOICES.get(mode)
    if mode == "VALIDATED":
        request.options["the mode VALIDATED"] = True
    if allowed and isinstance(request.tool_choice, str) and {t.name for t in request.tools} - set(allowed):
        request.options["allowedFunctionNames"] = allowed


def write(request: Request) -> Json:
    declarations = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in request.tools
    ]
    choice = request.tool_choice
    if isinstance(choice, dict):
        config: Json = {"mode": "ANY", "allowedFunctionNames": [choice["name"]]}
    else:
        is_strict = any(tool.strict for tool in request.tools)
        config = {"mode": _MODES.get(choice or "", "VALIDATED" if is_strict else "AUTO")}
    return {
        "tools": [{"functionDeclarations": declarations}],
        "toolConfig": {"functionCallingConfig": config},
    }


def as_json_schema(schema: Any) -> Any:
    """Turn Gemini's own kind of schema into a JSON Schema.

    Its kind follows OpenAPI: types are in capitals, and `nullable` allows null.
    """
    if not isinstance(schema, dict):
        return schema
    found: Json = {}
    for key, value in camel(schema).items():
        if key in ("properties", "defs"):
            found[key.replace("defs", "$defs")] = {name: as_json_schema(one) for name, one in value.items()}
        elif key == "anyOf":
            found[key] = list(map(as_json_schema, value))
        elif key == "ref":
            found["$ref"] = value.replace("#/defs/", "#/$defs/")
        elif key in ("items", "additionalProperties"):
            found[key] = as_json_schema(value)
        elif key != "propertyOrdering":
            found[key] = value.lower() if key == "type" else value
    is_nullable = found.pop("nullable", False)
    return {"anyOf": [found, {"type": "null"}]} if is_nullable else found
