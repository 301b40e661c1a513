"""Episodes as OpenTelemetry traces, by its conventions for generative AI, in OTLP's JSON.

    invoke_workflow TASKSET       the episode, with an event for each reward
      invoke_agent ROLE           each trace
        chat MODEL                each model call
        execute_tool NAME         from the reply that called it until the call that sent its result
          invoke_agent subagent

The conventions are in the folder model/gen-ai of github.com/open-telemetry/semantic-conventions-genai.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import count
from typing import Any

from pytest_vf.config.providers import PROVIDERS
from pytest_vf.dialects.dialect import as_object, present
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Call, Trace
from pytest_vf.report.exports import prompt_of, reply_of
from pytest_vf.report.interchange import (
    branches_of,
    facts_of,
    id_of,
    media_in,
    results_in,
    role_of,
    strict_json,
)

_REQUEST_SIZE = 500_000
"""In characters. Each call holds its whole prompt, so one episode can be more than a receiver takes."""
_INTERNAL = 1
_CLIENT = 3
_STATUS_ERROR = 2
_PROVIDERS = {name: name for name in PROVIDERS} | {
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_SAMPLING = {
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "stop": "stop_sequences",
}
_USAGE = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost": "vf.cost",
}


@dataclass
class _Span:
    operation: str
    subject: str
    start: float
    end: float
    attributes: Json
    error: tuple[str, str] | None = None
    """Its type and its message."""
    prompt: list[str] = field(default_factory=list)
    """The JSON of each input message. Calls share these texts until they are written, to save memory."""
    evaluations: list[Json] = field(default_factory=list)
    children: list["_Span"] = field(default_factory=list)

    def add(self, child: "_Span") -> None:
        """Add a finished span, and widen this one to hold it."""
        self.children.append(child)
        self.start = min(self.start, child.start)
        self.end = max(self.end, child.end)


def as_otlp(episodes: Iterable[Episode], run: str) -> Iterator[Json]:
    """Yield export requests, which together hold a trace for each episode."""
    scope = {"name": "pytest-vf", "version": version("pytest-vf")}
    resource = {"attributes": _attributes({"service.name": "pytest-vf"})}
    spans = (span for one in episodes for span in _written(_episode_span(one, run), id_of(one), count(1)))
    for batch in _batches(spans):
        yield {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": batch}]}]}


def _batches(spans: Iterable[Json]) -> Iterator[list[Json]]:
    batch: list[Json] = []
    size = 0
    for span in spans:
        length = len(strict_json(span))
        if batch and size + length > _REQUEST_SIZE:
            yield batch
            batch = []
            size = 0
        batch.append(span)
        size += length
    if batch:
        yield batch


def _episode_span(episode: Episode, run: str) -> _Span:
    timing = episode.timing
    attributes = {
        "gen_ai.workflow.name": episode.taskset,
        "gen_ai.input.messages": _lone_text("user", prompt_of(episode)),
        "gen_ai.output.messages": _lone_text("assistant", reply_of(episode)),
        **_ours(facts_of(episode, run)),
        **{f"vf.metrics.{name}": value for name, value in episode.metrics.items()},
    }
    span = _Span("invoke_workflow", episode.taskset, timing.start, timing.start + timing.total, attributes)
    if episode.error:
        span.error = episode.error.kind, episode.error.message
    else:
        span.evaluations = [
            {
                "gen_ai.evaluation.name": name,
                "gen_ai.evaluation.score.value": score.score,
                "gen_ai.evaluation.explanation": score.reason,
                "vf.weight": score.weight,
            }
            for name, score in episode.rewards.items()
        ]
    now = timing.start + timing.setup
    for trace in episode.traces:
        agent = _agent_span(trace, now)
        span.add(agent)
        now = agent.end
    return span


def _agent_span(trace: Trace, now: float) -> _Span:
    """Return the span of a trace. Calls that have no stored start are laid end to end from `now`."""
    messages = [strict_json(_message(node.message)) for node in trace.nodes]
    calls = []
    replies = {}
    for call in trace.calls:
        span = _call_span(trace, call, call.start or now)
        calls.append(span)
        now = span.end
        if call.node is not None:
            span.prompt = [messages[index] for index in trace.indices_to(call.node)[:-1]]
            replies[call.node] = span
    tools = _tool_spans(trace, replies)
    own = [span for call, span in zip(trace.calls, calls, strict=True) if call.node is None]
    for branch in branches_of(trace):
        spans = [span for node in branch.nodes if node in replies for span in (replies[node], *tools[node])]
        if branch.caller is None:
            own += spans
        elif spans:
            subagent = _invocation("subagent", spans, now)
            running = tools[branch.caller]
            if len(running) == 1:
                running[0].add(subagent)
            else:  # nothing says which of them started it
                own.append(subagent)
    agent = _invocation(trace.agent, own, now)
    definitions = [{"type": "function", **tool.model_dump()} for tool in trace.tools]
    agent.attributes |= _ours(role_of(trace)) | {
        "gen_ai.output.messages": _lone_text("assistant", trace.last_reply),
        "gen_ai.tool.definitions": strict_json(definitions) if definitions else None,
    }
    return agent


def _invocation(name: str, children: list[_Span], now: float) -> _Span:
    start = children[0].start if children else now
    span = _Span("invoke_agent", name, start, start, {"gen_ai.agent.name": name})
    for child in children:
        span.add(child)
    return span


def _call_span(trace: Trace, call: Call, start: float) -> _Span:
    provider, model = _split(call.model or trace.model)
    requested = _split(call.requested_model or model)[1]
    attributes = {
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": requested,
        "gen_ai.response.model": model,
        **{key: getattr(call.usage, name, None) for name, key in _USAGE.items()},
        "vf.attempts": call.attempts,
        "vf.cached": call.cached,
        "vf.start_is_estimated": call.start is None or None,
    }
    end = start if call.cached else start + call.seconds  # the seconds of a hit are those of the first call
    if call.node is None and call.finish_reason == "stop":
        return _Span("embeddings", requested, start, end, attributes)
    reason = "tool_call" if call.finish_reason == "tool_calls" else call.finish_reason
    attributes["gen_ai.response.finish_reasons"] = [reason]
    attributes |= {f"gen_ai.request.{key}": trace.sampling.get(name) for name, key in _SAMPLING.items()}
    if call.node is not None:
        # Earlier versions of the conventions demand the reason in the message too.
        reply = _message(trace.nodes[call.node].message) | {"finish_reason": reason}
        attributes["gen_ai.output.messages"] = strict_json([reply])
    return _Span("chat", requested, start, end, attributes)


def _split(model: str) -> tuple[str, str]:
    """Return the provider that a model's name declares, and the name that this provider knows."""
    scheme, _, rest = model.partition(":")
    if rest and scheme in _PROVIDERS:
        return _PROVIDERS[scheme], rest
    return "unknown", model


def _tool_spans(trace: Trace, replies: dict[int, _Span]) -> dict[int, list[_Span]]:
    """Return the spans of the tools that each reply called, by its node."""
    results = results_in(trace)
    nodes = sorted(replies)
    spans: dict[int, list[_Span]] = {}
    for node, reply in replies.items():
        spans[node] = []
        for call in trace.nodes[node].message.tool_calls:
            attributes = {
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.call.id": call.id,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.arguments": strict_json(as_object(call.arguments)),
            }
            span = _Span("execute_tool", call.name, reply.end, reply.end, attributes)
            spans[node].append(span)
            result = results.get((node, call.id))
            if result is None:
                continue
            message = trace.nodes[result].message
            response = _response(message)
            attributes["gen_ai.tool.call.result"] = (
                response if isinstance(response, str) else strict_json(response)
            )
            if message.is_error:
                span.error = "tool_error", message.text
            later = nodes[bisect_right(nodes, result) :]
            sent = next((replies[at].start for at in later if result in trace.indices_to(at)), span.end)
            span.end = max(span.end, sent)
    return spans


def _lone_text(role: str, text: str) -> str | None:
    return strict_json([{"role": role, "parts": [{"type": "text", "content": text}]}]) if text else None


def _message(message: Message) -> Json:
    if message.role == "tool":
        part = {"type": "tool_call_response", "id": message.tool_call_id, "response": _response(message)}
        return {"role": "tool", "parts": [part]}
    parts: list[Json] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    for call in message.provider_calls:
        if not call.is_continued:
            asked = {"type": call.name, "arguments": as_object(call.arguments)}
            parts.append(
                {"type": "server_tool_call", "id": call.id, "name": call.name, "server_tool_call": asked}
            )
        if call.result is not None or call.is_error:
            given = {"type": call.name, "result": call.result, "is_error": call.is_error}
            parts.append(
                {"type": "server_tool_call_response", "id": call.id, "server_tool_call_response": given}
            )
    parts += map(_part, message.parts)
    for own in message.tool_calls:
        parts.append(
            {"type": "tool_call", "id": own.id, "name": own.name, "arguments": as_object(own.arguments)}
        )
    return present(role=message.role, parts=parts, name=message.name)


def _response(result: Message) -> str | list[Json]:
    if all(part["type"] == "text" for part in result.parts):
        return result.text
    return list(map(_part, result.parts))


def _part(part: Json) -> Json:
    if media := media_in(part):
        kind = media.media_type.partition("/")[0]
        modality = kind if kind in ("image", "audio", "video") else "document"
        return {"type": "blob", "modality": modality, "mime_type": media.media_type, "content": media.base64}
    match part:
        case {"type": "text"}:
            return {"type": "text", "content": part["text"]}
        case {"image_url": {"url": url}}:
            return {"type": "uri", "modality": "image", "uri": url}
        case {"file": {"file_id": file_id}}:
            return {"type": "file", "modality": "document", "file_id": file_id}
    return part | {"type": f"vf.{part['type']}"}


def _ours(facts: Json) -> Json:
    return {f"vf.{name}": value for name, value in facts.items()}


def _written(span: _Span, trace_id: str, numbers: Iterator[int], parent: str | None = None) -> Iterator[Json]:
    """Yield a span and those below it, as OTLP spells them."""
    # Some receivers need a span's id to be unique among all traces.
    span_id = f"{(int(trace_id[:16], 16) + next(numbers)) % 2**64:016x}"
    attributes = {"gen_ai.operation.name": span.operation, **span.attributes}
    if span.prompt:
        attributes["gen_ai.input.messages"] = f"[{', '.join(span.prompt)}]"
    status = None
    if span.error:
        attributes["error.type"], message = span.error
        status = {"code": _STATUS_ERROR, "message": message}
    end = _nanoseconds(span.end)
    events = [
        {"name": "gen_ai.evaluation.result", "timeUnixNano": end, "attributes": _attributes(evaluation)}
        for evaluation in span.evaluations
    ]
    yield present(
        traceId=trace_id,
        spanId=span_id,
        parentSpanId=parent,
        name=f"{span.operation} {span.subject}",
        kind=_CLIENT if span.operation in ("chat", "embeddings") else _INTERNAL,
        startTimeUnixNano=_nanoseconds(span.start),
        endTimeUnixNano=end,
        attributes=_attributes(attributes),
        events=events or None,
        status=status,
    )
    for child in span.children:
        yield from _written(child, trace_id, numbers, span_id)


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _attributes(values: Json) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in values.items() if value is not None]


def _value(value: Any) -> Json:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list() | tuple():
            return {"arrayValue": {"values": list(map(_value, value))}}
    return {"stringValue": value}
