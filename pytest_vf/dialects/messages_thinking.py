"""Claude's thinking: how each generation is asked for it, the room that it needs, and its signed blocks."""

import re

from pytest_vf.dialects.messages_blocks import THINKING
from pytest_vf.dialects.request_options import with_field
from pytest_vf.records.messages import Json, text_part

ROOM_TO_THINK = 64000
"""A `max_tokens` that holds long thinking. A longer reply would rarely come within `provider.timeout`."""
LEAST_BUDGET = 1024
_BUDGETS = {"minimal": LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16384}
_MOST_BUDGET = 24576
_THINKING_IN_CHAT = ("reasoning_details", "thinking_blocks")
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)(?!\d))?")


def with_effort(body: Json, effort: str) -> Json:
    """Return a copy of the body that asks for this reasoning effort.

    Claude 4.6 to 4.8 think only if asked to. Older ones take a budget, and only Opus 4.5 an effort too.
    """
    model = body.get("model", "")
    thinking = body.get("thinking") or {}
    if effort == "none":
        return body | {"thinking": {"type": "disabled"}}
    with_level = with_field(body, "output_config.effort", effort.replace("minimal", "low"))
    if "claude" not in model:
        return with_level
    if _is_before(model, (4, 6)):
        budget = {"type": "enabled", "budget_tokens": _BUDGETS.get(effort, _MOST_BUDGET)}
        if re.search("opus-4[-.]5", model):
            body = with_level
        return body | {"thinking": thinking | budget}
    is_on = thinking.get("type") in ("adaptive", "enabled")
    return with_level if is_on else with_level | {"thinking": {"type": "adaptive"}}


def may_think_unasked(model: str) -> bool:
    """Whether a model may think by default, as Claude does from version 5. An alias may stand for any."""
    return not _is_before(model, (5, 0))


def is_off(body: Json) -> bool:
    """Whether a body turns thinking off, in the way that most models take."""
    return bool((body.get("thinking") or {}).get("type") == "disabled")


def without_thinking_blocks(body: Json, first: int) -> Json:
    """Return a copy of the body without the signed thinking of its messages, from the index `first` on.

    The body may also be a chat completion's, in which OpenRouter and LiteLLM carry those blocks.
    """
    messages = body["messages"]
    return body | {"messages": messages[:first] + list(map(_without_thinking, messages[first:]))}


def within_the_limit(body: Json) -> Json:
    """Lower the thinking budget to under `max_tokens`, as the API demands, or drop it if it cannot fit."""
    limit = body["max_tokens"]
    thinking = body.get("thinking") or {}
    if thinking.get("budget_tokens", 0) < limit:
        return body
    if limit > LEAST_BUDGET:
        return with_field(body, "thinking.budget_tokens", limit - 1)
    return {name: value for name, value in body.items() if name != "thinking"}


def _is_before(model: str, version: tuple[int, int]) -> bool:
    """Whether the name is that of a Claude older than this version."""
    found = _VERSION.search(model)
    return found is not None and (int(found[1]), int(found[2] or 0)) < version


def _without_thinking(message: Json) -> Json:
    rest = {name: value for name, value in message.items() if name not in _THINKING_IN_CHAT}
    if message["role"] == "assistant" and isinstance(message.get("content"), list):
        blocks = [block for block in message["content"] if block["type"] not in THINKING]
        rest["content"] = blocks or [text_part("(empty)")]  # the API refuses an empty turn
    return rest
