"""What a reply says about its price beside the tokens: its tier, its searches, and the models that ran.

genai-prices reads a reply's tokens, and leaves these to its caller.
"""

from typing import NamedTuple

from pytest_vf.records.messages import Json

_NO_DEARER = {
    *("", "auto", "default", "standard", "unspecified", "on_demand", "traffic_type_unspecified"),
    *("flex", "offpeak", "batch"),
    *("scale", "reserved", "provisioned_throughput"),  # capacity that is paid for in advance
}
"""The tiers and speeds for which the standard price is not too low."""
_PAID_BY_THE_PROMPT = ("gemini-1", "gemini-2")
"""Later models pay for each query of a search."""
_ALWAYS_SEARCHING = ("gpt-4o-search-preview", "gpt-4o-mini-search-preview", "gpt-5-search-api")
"""OpenAI's search models for chat completions. They search before each reply, which does not count that."""


class Part(NamedTuple):
    """The work of one model within a call."""

    model: str
    """The model that answered, or empty if the reply does not say."""
    reply: Json
    context: dict[str, str]
    """The tier and the speed, as genai-prices takes them."""

    @property
    def surcharges(self) -> dict[str, str]:
        return {name: value for name, value in self.context.items() if value not in _NO_DEARER}


def parts_of(reply: Json) -> list[Part]:
    """Split a call by its iterations, since Anthropic's totals leave out a compaction and an advisor."""
    model = reply.get("model") or reply.get("modelVersion") or ""
    context = _context_of(reply)
    iterations = (reply.get("usage") or {}).get("iterations")
    if not iterations:
        return [Part(model, reply, context)]
    return [
        Part(
            one.get("model") or model, {"usage": one}, {} if one.get("type") == "advisor_message" else context
        )
        for one in iterations
    ]


def searches_in(reply: Json) -> dict[str, int]:
    """Count the searches that the provider ran, under the names that genai-prices has for them."""
    web = ((reply.get("usage") or {}).get("server_tool_use") or {}).get("web_search_requests") or 0
    if not web and (reply.get("model") or "").startswith(_ALWAYS_SEARCHING):
        web = 1
    files = 0
    for item in _items_of(reply):
        action = (item.get("action") or {}).get("type", "search")  # opening a page is free
        web += item.get("type") == "web_search_call" and action == "search"
        files += item.get("type") == "file_search_call"
    for candidate in reply.get("candidates") or ():
        queries = set(filter(None, (candidate.get("groundingMetadata") or {}).get("webSearchQueries") or ()))
        is_one_fee = reply.get("modelVersion", "").removeprefix("models/").startswith(_PAID_BY_THE_PROMPT)
        web += bool(queries) if is_one_fee else len(queries)
    return {name: count for name, count in (("web_searches", web), ("storage_searches", files)) if count}


def hides_a_charge(reply: Json) -> bool:
    """Whether a tool had another model draw an image, whose tokens the usage leaves out."""
    return any(item.get("type") == "image_generation_call" for item in _items_of(reply))


def _items_of(reply: Json) -> list[Json]:
    output = reply.get("output")
    return output if isinstance(output, list) else []


def _context_of(reply: Json) -> dict[str, str]:
    """Read the tier and the speed. Anthropic's `usage.service_tier` is left out: it is paid in advance."""
    googles = reply.get("usageMetadata") or {}
    tier = (
        reply.get("service_tier")
        or googles.get("serviceTier")
        or (googles.get("trafficType") or "").removeprefix("ON_DEMAND_")
        or (reply.get("serviceTier") or {}).get("type")  # Bedrock
    )
    speed = (reply.get("usage") or {}).get("speed") or (reply.get("performanceConfig") or {}).get("latency")
    return {name: value.lower() for name, value in (("service_tier", tier), ("speed", speed)) if value}
