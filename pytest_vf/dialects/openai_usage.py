"""The usage of a reply in either of OpenAI's dialects, as the many servers that imitate them spell it."""

import math

from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

_CACHED = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")  # Mistral, DeepSeek, Together
_TICKS_IN_A_DOLLAR = 1e10


def read_usage(usage: Json | None, read: str, written: str) -> Usage | None:
    """Read a reply's usage. `read` and `written` are the dialect's names for the input and output counts."""
    if not usage or usage.get(read) is None or usage.get(written) is None:
        return None
    details = usage.get(f"{read}_details") or {}
    reasoning = usage.get(f"{written}_details") or {}
    cached = [
        count for count in (details.get("cached_tokens"), *map(usage.get, _CACHED)) if count is not None
    ]
    # Gemini and xAI count thinking in the total alone.
    unlisted = max(0, (usage.get("total_tokens") or 0) - usage[read] - usage[written])
    return Usage(
        input_tokens=usage[read],
        output_tokens=usage[written] + unlisted,
        cached_tokens=max(cached, default=None),
        cache_write_tokens=details.get("cache_write_tokens"),
        reasoning_tokens=reasoning.get("reasoning_tokens", unlisted or None),
        cost=_read_cost(usage),
    )


def _read_cost(usage: Json) -> float | None:
    """Return what the server says that the call cost in dollars, or None unless it gives all of it."""
    cost = usage.get("cost")
    ticks = usage.get("cost_in_usd_ticks")  # xAI
    if isinstance(ticks, int) and ticks:  # Azure bills for xAI's models itself, and leaves this at 0
        cost = ticks / _TICKS_IN_A_DOLLAR
    parts = [cost.get("total_cost") if isinstance(cost, dict) else cost]  # Perplexity itemizes it
    if usage.get("is_byok"):  # with the user's own key, OpenRouter's figure is only its fee
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    figures = [part for part in parts if isinstance(part, int | float) and 0 <= part < math.inf]
    return sum(figures) if len(figures) == len(parts) else None
