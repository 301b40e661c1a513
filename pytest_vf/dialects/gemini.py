"""Gemini's own API. Its URL names the model and asks for a stream, which we keep in the body as others do."""

import json
import re
from collections.abc import Iterator
from secrets import token_hex
from typing import ClassVar

from yarl import URL

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import gemini_builtins, gemini_parts, gemini_tools, sse
from pytest_vf.dialects.dialect import (
    Dialect,
    Native,
    Request,
    Response,
    WireError,
    present,
    raise_if_error,
    schema_format,
    split_system,
)
from pytest_vf.dialects.endings import finish_reason
from pytest_vf.dialects.gemini_parts import camel, listed
from pytest_vf.dialects.request_options import read_options, read_sampling, with_field
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Usage

_ROUTE = re.compile(r"/models/([^:]+):(generateContent|streamGenerateContent)$")
_CONFIG = "generationConfig"
_THINKING = "generationConfig.thinkingConfig"
_READ = (
    *("contents", "systemInstruction", "tools", "toolConfig.functionCallingConfig", "cachedContent"),
    *(f"{_CONFIG}.{name}" for name in ("temperature", "topP", "maxOutputTokens", "stopSequences")),
    *(f"{_CONFIG}.{name}" for name in ("responseSchema", "responseJsonSchema")),
)
_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192}
_MOST_BUDGET = 24576
_WRITTEN_REASONS = {"length": "MAX_TOKENS", "paused": "MAX_TOKENS", "content_filter": "SAFETY"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND"}


class Gemini(Dialect):
    name = "gemini"
    route = "/models/{model}"
    keep_alive = b"\n"  # the SDK takes a comment for the start of an error
    conversation = (
        "contents",
        "systemInstruction",
        "system_instruction",
        "tools",
        "toolConfig",
        "tool_config",
    )
    option_paths: ClassVar = {
        "seed": f"{_CONFIG}.seed",
        "top_k": f"{_CONFIG}.topK",
        "frequency_penalty": f"{_CONFIG}.frequencyPenalty",
        "presence_penalty": f"{_CONFIG}.presencePenalty",
        "reasoning_effort": f"{_THINKING}.thinkingLevel",
    }

    def fields_in(self, url: URL) -> Json | None:
        found = _ROUTE.search(url.path)
        if not found:
            return None
        model, method = found.groups()
        if method == "generateContent":
            return {"model": model}
        # Without `alt=sse`, a stream is one JSON array, which only the retired SDK asks for.
        return {"model": model, "stream": True} if url.query.get("alt") == "sse" else None

    def address(self, base: URL, body: Json) -> tuple[URL, Json]:
        path = _ROUTE.sub("", base.path).rstrip("/")
        if not re.search(r"/v\d", path):
            path += "/v1beta"
        method = "generateContent"
        query = {key: text for key, text in base.query.items() if key != "alt"}
        if body.get("stream"):
            method = "streamGenerateContent"
            query = query | {"alt": "sse"}
        url = base.with_path(f"{path}/models/{body['model'].removeprefix('models/')}:{method}")
        return url.with_query(query), {k: v for k, v in body.items() if k not in ("model", "stream")}

    def read_request(self, body: Json) -> Request:
        fields = _in_camel_case(body)
        config = fields[_CONFIG]
        foreign = ["cachedContent"] if "cachedContent" in fields else []
        if config.get("candidateCount") not in (None, 0, 1):
            raise WireError("a candidateCount above 1 is not supported; send the request several times")
        said = listed((fields.get("systemInstruction") or {}).get("parts"))
        system = [Message(role="system", content=part["text"]) for part in said]
        wanted = _read_format(config)
        sampling, odd_sampling = read_sampling(
            temperature=config.get("temperature"),
            top_p=config.get("topP") or None,
            max_tokens=config.get("maxOutputTokens") or None,
            stop=config.get("stopSequences") or None,
        )
        request = Request(
            messages=[*system, *gemini_parts.read_contents(listed(fields["contents"]), foreign)],
            response_format=wanted,
            sampling=sampling,
            options=odd_sampling | read_options(fields, _READ, self.option_paths),
            stream=bool(body.get("stream")),
            native=Native(self.name, body),
            untranslatable=foreign,
            resumes="continuationToken" in fields,
        )
        options = request.options
        if config.get("responseMimeType") in ("application/json", "text/plain"):
            del options[f"{_CONFIG}.responseMimeType"]
        if options.get(f"{_THINKING}.thinkingBudget") == 0:
            del options[f"{_THINKING}.thinkingBudget"]
            options["reasoning_effort"] = "none"
        if isinstance(options.get("reasoning_effort"), str):
            options["reasoning_effort"] = options["reasoning_effort"].lower()
        if isinstance(options.get("top_k"), float) and options["top_k"].is_integer():
            options["top_k"] = int(options["top_k"])  # the SDK sends 40.0
        calling = camel(fields["toolConfig"].get("functionCallingConfig"))
        gemini_tools.read_into(request, fields.get("tools"), calling)
        return request

    def write_request(self, request: Request) -> Json:
        system, rest = split_system(request.messages)
        body: Json = {"contents": gemini_parts.write_contents(rest)}
        parts = [{"text": message.text} for message in system if message.text]
        if parts:
            body["systemInstruction"] = {"parts": parts}
        wanted = request.response_format
        if wanted and wanted["type"] != "text":
            schema = wanted.get("json_schema", {}).get("schema")
            body[_CONFIG] = present(responseMimeType="application/json", responseJsonSchema=schema)
        if request.tools:
            body |= gemini_tools.write(request)
        return body

    def lost_from(self, request: Request) -> Iterator[str]:
        yield from super().lost_from(request)
        if request.tools and request.parallel_tool_calls is False:
            yield "parallel_tool_calls"

    def impose(self, body: Json, sampling: Sampling) -> Json:
        fields = present(
            temperature=sampling.temperature,
            topP=sampling.top_p,
            maxOutputTokens=sampling.max_tokens,
            stopSequences=sampling.stop,
        )
        if not (fields or sampling.reasoning_effort or sampling.extra):
            return body
        body = {name: value for name, value in _in_camel_case(body).items() if value}
        extra = dict(sampling.extra)
        config = body.get(_CONFIG, {}) | fields
        if effort := sampling.reasoning_effort:
            shown = present(includeThoughts=config.get("thinkingConfig", {}).get("includeThoughts"))
            if effort == "none" or "gemini-2" in body.get("model", ""):
                config["thinkingConfig"] = shown | {"thinkingBudget": _BUDGETS.get(effort, _MOST_BUDGET)}
            else:
                config["thinkingConfig"] = shown | {"thinkingLevel": effort.upper()}
        return with_field(body, _CONFIG, config | extra.pop(_CONFIG, {})) | extra

    def read_response(self, body: Json) -> Response:
        raise_if_error(body)
        [candidate, *_] = body.get("candidates") or [{}]
        reason = candidate.get("finishReason")
        parts = (candidate.get("content") or {}).get("parts") or []
        message = gemini_parts.read_reply(parts, [])
        gemini_parts.require_known(parts)
        message.provider_calls += gemini_builtins.in_metadata(candidate, message.provider_calls)
        can_resume = bool(candidate.get("continuationToken"))
        if (body.get("promptFeedback") or {}).get("blockReason"):
            ending = "content_filter"
        elif reason or can_resume:  # a token with no reason is a checkpoint, from which the SDK goes on too
            ending = finish_reason(reason or "CONTINUATION", message, can_resume=can_resume)
        else:
            raise WireError("the reply has no finishReason" if candidate else "the reply is empty")
        if any(part.keys() - {"text"} for part in parts):  # signatures are wanted back where they stood
            message.provider_state = {self.name: {"parts": parts}}
        return Response(
            message, ending, _read_usage(body.get("usageMetadata")), native=Native(self.name, body)
        )

    def write_response(self, response: Response, request: Json) -> Json:
        reply = response.message
        thinking = _in_camel_case(request)[_CONFIG].get("thinkingConfig", {})
        parts: list[Json] = []
        if reply.reasoning and thinking.get("includeThoughts"):
            parts.append({"text": reply.reasoning, "thought": True})
        if reply.text or not reply.tool_calls:
            parts.append({"text": reply.text})
        parts += map(gemini_parts.write_call, reply.tool_calls)
        content = {"role": "model", "parts": parts}
        reason = _WRITTEN_REASONS.get(response.finish_reason, "STOP")
        return present(
            candidates=[{"content": content, "finishReason": reason, "index": 0}],
            usageMetadata=_write_usage(response.usage) if response.usage else None,
            modelVersion=request.get("model"),
            responseId=token_hex(12),
        )

    def read_stream(self, events: list[str]) -> Json:
        """Join a stream into one reply. Each event is a reply with the next parts and the usage so far."""
        body: Json = {}
        candidate: Json = {}
        parts: list[Json] = []
        for event in map(json.loads, events):
            raise_if_error(event)
            body |= event
            for piece in event.get("candidates") or []:
                candidate |= {name: value for name, value in piece.items() if value != {}}
                for part in (piece.get("content") or {}).get("parts") or []:
                    _append(parts, part)
        if not (candidate.get("finishReason") or (body.get("promptFeedback") or {}).get("blockReason")):
            raise WireError("the stream ended before its last event")
        if candidate:
            body["candidates"] = [candidate | {"content": {"role": "model", "parts": parts}}]
        return body

    def write_stream(self, body: Json, request: Json) -> Iterator[bytes]:
        yield sse.event(body)

    def write_error(self, status: int, message: str) -> Json:
        kind = _STATUSES.get(status, "FAILED_PRECONDITION" if status < 500 else "INTERNAL")
        return {"error": {"code": status, "message": message, "status": kind}}

    def headers(self, key: str | None) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}


def resumption_of(paused: Json) -> Json:
    """Give the field with which the same request asks for the rest of a reply that paused."""
    return {"continuationToken": paused["candidates"][0]["continuationToken"]}


def joined(paused: Json, rest: Json) -> Json:
    """Join a reply that paused and the one that went on from its token into one."""
    [first, *_] = paused["candidates"]
    [last, *_] = rest.get("candidates") or [{}]
    parts: list[Json] = []
    for candidate in (first, last):
        for part in (candidate.get("content") or {}).get("parts") or []:
            _append(parts, dict(part))
    whole = last | _added_metadata(first, last) | {"content": {"role": "model", "parts": parts}}
    return rest | _added_metadata(paused, rest) | {"candidates": [whole]}


def _added_metadata(first: Json, last: Json) -> Json:
    """Add up the counts and the lists in two replies' metadata, such as their usage and their searches."""
    added = {}
    for table in (name for name in first if name.endswith("Metadata") and first[name]):
        added[table] = first[table] | (last.get(table) or {})
        for name, value in (last.get(table) or {}).items():
            if isinstance(value, int | list) and name in first[table]:
                added[table][name] = first[table][name] + value
    return added


def _in_camel_case(body: Json) -> Json:
    fields = camel(body)
    config = camel(fields.get(_CONFIG))
    if "thinkingConfig" in config:
        config["thinkingConfig"] = camel(config["thinkingConfig"])
    return fields | {_CONFIG: config, "toolConfig": camel(fields.get("toolConfig"))}


def _append(parts: list[Json], part: Json) -> None:
    """Add a part, or join it to the last if both are plain text of one kind. A signed part stays apart."""
    is_plain = "text" in part and part.keys() <= {"text", "thought"}
    if is_plain and parts and parts[-1] | {"text": part["text"]} == part:
        parts[-1]["text"] += part["text"]
    elif not is_plain or part["text"]:
        parts.append(part)


def _read_format(config: Json) -> Json | None:
    if config.get("responseMimeType") != "application/json":
        return None
    schema = config.get("responseJsonSchema") or gemini_tools.as_json_schema(config.get("responseSchema"))
    return schema_format(schema) if schema else {"type": "json_object"}


def _read_usage(usage: Json | None) -> Usage | None:
    if not usage or not usage.get("promptTokenCount"):
        return None
    thoughts = usage.get("thoughtsTokenCount")
    return Usage(
        input_tokens=usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
        output_tokens=usage.get("candidatesTokenCount", 0) + (thoughts or 0),
        cached_tokens=usage.get("cachedContentTokenCount", 0),  # this API leaves a 0 out
        reasoning_tokens=thoughts or 0,
    )


def _write_usage(usage: Usage) -> Json:
    return present(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=usage.output_tokens - (usage.reasoning_tokens or 0),
        thoughtsTokenCount=usage.reasoning_tokens or None,
        cachedContentTokenCount=usage.cached_tokens or None,
        totalTokenCount=usage.input_tokens + usage.output_tokens,
    )
