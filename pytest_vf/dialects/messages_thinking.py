"""Turns a reasoning effort into what each generation of Claude takes."""

import re

from pytest_vf.dialects.request_options import with_field
from pytest_vf.records.messages import Json

LEAST_BUDGET = 1024
_BUDGETS = {"minimal": LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16384}
_MOST_BUDGET = 24576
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
    version = _VERSION.search(model)
    if version and (int(version[1]), int(version[2] or 0)) < (4, 6):
        budget = {"type": "enabled", "budget_tokens": _BUDGETS.get(effort, _MOST_BUDGET)}
        if re.search("opus-4[-.]5", model):
            body = with_level
        return body | {"thinking": thinking | budget}
    is_on = thinking.get("type") in ("adaptive", "enabled")
    return with_level if is_on else with_level | {"thinking": {"type": "adaptive"}}


def within_the_limit(body: Json) -> Json:
    """Lower the thinking budget to under `max_tokens`, as the API demands, or drop it if it cannot fit."""
    limit = body["max_tokens"]
    thinking = body.get("thinking") or {}
    if thinking.get("budget_tokens", 0) < limit:
        return body
    if limit > LEAST_BUDGET:
        return with_field(body, "thinking.budget_tokens", limit - 1)
    return {name: value for name, value in body.items() if name != "thinking"}
