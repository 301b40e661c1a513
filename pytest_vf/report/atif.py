"""Traces as trajectories in ATIF, Harbor's Agent Trajectory Interchange Format."""

import base64
import hashlib
import mimetypes
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

from pytest_vf.config.secrets import redact_bytes, redact_data
from pytest_vf.dialects.dialect import as_object, present
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json, Message, ToolCall, text_part
from pytest_vf.records.trace import Call, Trace, Usage, replies_in
from pytest_vf.report.interchange import (
    Branch,
    branches_of,
    caller_of,
    facts_of,
    id_of,
    media_in,
    role_of,
    strict_json,
)
from pytest_vf.tasks.hooks import MAIN_ROLE

TRAJECTORY = "trajectory.json"
MEDIA = "trajectory-media"
"""The folder, beside a trajectory, for the images and other files of its messages."""
_VERSION = "ATIF-v1.7"  # the first with embedded sub-agents
_IMAGE_TYPES = {"image/jpeg": ".jpg", "image/png": ".png", "image/gif": ".gif", "image/webp": ".webp"}
"""The only ones that ATIF allows."""


def as_atif(episodes: Iterable[Episode], run: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each file: a folder for each episode, with a file for each trace."""
    for episode in episodes:
        session = id_of(episode)
        task = re.sub(r"[^A-Za-z0-9_]+", "-", episode.task.id)[-60:].strip("-") or "task"
        outcome = episode.model_dump(include={"rewards", "metrics", "error"}, exclude_none=True)
        extra = facts_of(episode, run) | outcome
        files: dict[str, bytes] = {}
        for number, trace in enumerate(episode.traces or [Trace(model=episode.model)]):
            name = TRAJECTORY if number == (episode.main_trace or 0) else f"trajectory-{number + 1}.json"
            writer = _Writer(trace, episode.harness, session, f"{session}-{number + 1}")
            files |= writer.files(name, extra)
        for name, data in files.items():
            yield f"{task}-{episode.rollout}-{session[:12]}/{name}", data


def for_a_verifier(trace: Trace, harness: str) -> dict[str, bytes]:
    """Return the files of a trace that has no score yet, by their paths.

    Its sub-agents are among its steps, as under Harbor's Claude Code. Many verifiers read only `steps`, and
    would otherwise miss a forbidden command.
    """
    session = uuid4().hex
    return _Writer(trace, harness, session, session).files(TRAJECTORY, {}, is_flat=True)


class _Writer:
    """Writes one trace as a trajectory, with its sub-agents inside it."""

    def __init__(self, trace: Trace, harness: str, session: str, trajectory_id: str) -> None:
        self._trace = trace
        self._name = harness if trace.agent == MAIN_ROLE else trace.agent
        self._session = session
        self._id = trajectory_id
        self._calls = dict(replies_in(trace))
        self._media: dict[str, bytes] = {}

    def files(self, name: str, extra: Json, *, is_flat: bool = False) -> dict[str, bytes]:
        """Return the trajectory under this name, and the files that it points to. Secrets are hidden."""
        trace = self._trace
        branches = branches_of(trace)
        steps, step_at = self._steps([branch for branch in branches if is_flat or branch.caller is None])
        subagents: list[Json] = []
        for branch in branches:
            if branch.caller is None:
                continue
            if is_flat:
                for node in branch.nodes:
                    if trace.nodes[node].message.role != "tool":
                        step_at[node].setdefault("extra", {})["is_sidechain"] = True
            else:
                own_id = f"{self._id}-{len(subagents) + 1}"
                usage = Usage.total(self._calls[node].usage for node in branch.nodes if node in self._calls)
                subagents.append(self._trajectory(own_id, "subagent", self._steps([branch])[0], usage))
                _refer(step_at[branch.caller], own_id)
        trajectory = self._trajectory(self._id, self._name, steps, trace.usage)
        if trace.tools:
            functions = (tool.model_dump() for tool in trace.tools)
            trajectory["agent"]["tool_definitions"] = [{"type": "function", "function": f} for f in functions]
        trajectory |= present(subagent_trajectories=subagents or None)
        trajectory["extra"] = extra | role_of(trace) | present(answer=trace.answer)
        return {name: f"{strict_json(redact_data(trajectory), indent=2)}\n".encode(), **self._media}

    def _trajectory(self, trajectory_id: str, name: str, steps: list[Json], usage: Usage | None) -> Json:
        steps = steps or [{"step_id": 1, "source": "system", "message": ""}]  # ATIF demands a step
        totals = {f"total_{name}": value for name, value in _metrics(usage).items()}
        return {
            "schema_version": _VERSION,
            "session_id": self._session,
            "trajectory_id": trajectory_id,
            "agent": {"name": name, "version": "unknown", "model_name": self._trace.model},
            "steps": steps,
            "final_metrics": totals | {"total_steps": len(steps)},
        }

    def _steps(self, branches: list[Branch]) -> tuple[list[Json], dict[int, Json]]:
        """Return the steps of these branches in the order of time, and the step that holds each node."""
        trace = self._trace
        own = {index for branch in branches for index in branch.nodes}
        inherited = {index for branch in branches for index in trace.indices_to(branch.nodes[0])}
        steps: list[Json] = []
        step_at: dict[int, Json] = {}
        begun: dict[str, Json] = {}
        for index in sorted(own | inherited):
            node = trace.nodes[index]
            caller = caller_of(trace, index) if node.message.role == "tool" else None
            if caller is not None:
                step_at[index] = step_at[caller]
                _observe(step_at[caller], self._result(node.message))
                continue
            step = {"step_id": len(steps) + 1, **self._step(index, is_copy=index not in own)}
            _add_tool_calls(step, node.message, begun)
            follows = 0 if node.parent is None else step_at[node.parent]["step_id"]
            if follows != len(steps):
                step.setdefault("extra", {})["follows_step"] = follows
            steps.append(step)
            step_at[index] = step
        return steps, step_at

    def _step(self, index: int, is_copy: bool) -> Json:
        message = self._trace.nodes[index].message
        call = None if is_copy else self._calls.get(index)
        step: Json = {"source": message.role, "message": self._content(message)}
        if message.role == "tool":  # its call is nowhere in the conversation
            step = {"source": "system", "message": ""}
            _observe(step, {"content": self._content(message)})
        elif message.role == "assistant":
            step |= present(source="agent", reasoning_content=message.reasoning)
            is_copy = call is None  # such as an example in the prompt
        if is_copy:
            step["is_copied_context"] = True
        return step | _of_call(call) if call else step

    def _result(self, message: Message) -> Json:
        return _result(message.tool_call_id, self._content(message), message.is_error)

    def _content(self, message: Message) -> str | list[Json]:
        if all(part["type"] == "text" for part in message.parts):
            return message.text
        return [self._part(part) for part in message.parts]

    def _part(self, part: Json) -> Json:
        """Convert one part. Text names what ATIF has no part for, such as a PDF."""
        if part["type"] == "text":
            return text_part(part["text"])
        if media := media_in(part):
            with suppress(ValueError):
                return _media_part(media.media_type, self._keep(media.media_type, media.base64))
            return text_part(f"[{media.media_type}: not valid base64]")
        match part:
            case {"image_url": {"url": str(url)}} if "://" in url:
                return _media_part(mimetypes.guess_type(url.partition("?")[0])[0] or "image", url)
        return text_part(strict_json(part))

    def _keep(self, media_type: str, encoded: str) -> str:
        data = redact_bytes(base64.b64decode(encoded))
        suffix = _IMAGE_TYPES.get(media_type) or mimetypes.guess_extension(media_type) or ""
        path = f"{MEDIA}/{hashlib.sha256(data).hexdigest()[:16]}{suffix}"
        self._media[path] = data
        return path


def _media_part(media_type: str, path: str) -> Json:
    if media_type in _IMAGE_TYPES:
        return {"type": "image", "source": {"media_type": media_type, "path": path}}
    return text_part(f"[{media_type}: {path}]")


def _of_call(call: Call) -> Json:
    return present(
        timestamp=call.start and datetime.fromtimestamp(call.start, UTC).isoformat(),
        model_name=call.model,
        metrics=_metrics(call.usage) or None,
        llm_call_count=1,
        extra={"finish_reason": call.finish_reason, "seconds": call.seconds, "cached": call.cached},
    )


def _metrics(usage: Usage | None) -> Json:
    if usage is None:
        return {}
    return present(
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cached_tokens,
        cost_usd=usage.cost,
    )


def _add_tool_calls(step: Json, message: Message, begun: dict[str, Json]) -> None:
    """Add a reply's calls to its step. `begun` has the step of each call that the provider took on."""
    for call in message.provider_calls:
        if not (call.is_continued and call.id in begun):
            begun[call.id] = step
            step.setdefault("tool_calls", []).append(_tool_call(call) | {"extra": {"run_by": "provider"}})
        if call.result is not None or call.is_error:
            _observe(begun[call.id], _result(call.id, call.result or "", call.is_error))
    for own in message.tool_calls:
        step.setdefault("tool_calls", []).append(_tool_call(own))


def _tool_call(call: ToolCall) -> Json:
    return {"tool_call_id": call.id, "function_name": call.name, "arguments": as_object(call.arguments)}


def _result(call_id: str | None, content: str | list[Json], is_error: bool) -> Json:
    return present(source_call_id=call_id, content=content, extra={"is_error": True} if is_error else None)


def _observe(step: Json, result: Json) -> None:
    step.setdefault("observation", {"results": []})["results"].append(result)


def _refer(step: Json, trajectory_id: str) -> None:
    """Name a sub-agent in a step. If the step has several calls, nothing says which of them started it."""
    if len(step["tool_calls"]) > 1 or "observation" not in step:
        _observe(step, {})
    result = step["observation"]["results"][-1]
    result.setdefault("subagent_trajectory_ref", []).append({"trajectory_id": trajectory_id})
