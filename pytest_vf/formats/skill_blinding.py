"""Keeps from a skill's judge whether the agent had the skill."""

import json
import re
from collections.abc import Sequence

from pytest_vf.records.messages import Message, ToolCall
from pytest_vf.records.trace import Node, Trace

_PRINTS = r"(?:cat|sed -n '?[\d,]+p'?) "
"""A command that prints the file which follows, and does nothing else."""


def own_work(trace: Trace, skills: Sequence[str]) -> Trace:
    """Return the trace with only what the agent said and did, and without its loading of these skills.

    Agents list their skills in system messages and in user messages, so the text of both is left out.
    """
    nodes: list[Node] = []
    moved: dict[int | None, int | None] = {None: None}
    for index, node in enumerate(trace.nodes):
        parent = moved[node.parent]
        message = _without_skills(node.message, trace.path_to(node.parent), skills)
        if message is None:
            moved[index] = parent
        else:
            moved[index] = len(nodes)
            nodes.append(Node(parent=parent, sampled=node.sampled, message=message))
    calls = [
        call.model_copy(update={"node": moved[call.node]})
        for call in trace.calls
        if call.node is None or moved[call.node] != moved[trace.nodes[call.node].parent]
    ]
    return trace.model_copy(update={"nodes": nodes, "calls": calls})


def _without_skills(message: Message, before: list[Message], skills: Sequence[str]) -> Message | None:
    if message.role == "assistant":
        calls = [call for call in message.tool_calls if not _only_loads(call, skills)]
        if not (calls or message.parts or message.provider_calls):
            return None
        return message.model_copy(update={"tool_calls": calls})
    if message.role == "tool":
        made = (call for earlier in reversed(before) for call in earlier.tool_calls)
        call = next((call for call in made if call.id == message.tool_call_id), None)
        return None if call and _only_loads(call, skills) else message
    # Some agents send the image that a tool gave in a user message.
    images = [part for part in message.parts if part["type"] != "text"]
    return message.model_copy(update={"content": images}) if images else None


def _only_loads(call: ToolCall, skills: Sequence[str]) -> bool:
    """Whether a call loads a skill and can do nothing else. Any other may be what an assertion is about."""
    if call.name == "Skill":
        return True
    file = rf"""["']?[\w./~-]*/skills/(?:{"|".join(map(re.escape, skills))})/SKILL\.md["']?"""
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    match call.name.lower(), arguments:
        case "read", {"file_path": str(path)} | {"path": str(path)}:
            return re.fullmatch(file, path) is not None
        case "bash" | "exec_command", {"command": str(command)} | {"cmd": str(command)}:
            return re.fullmatch(_PRINTS + file, command) is not None
    return False
