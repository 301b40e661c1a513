"""What a call cost, in US dollars. Unknown stays unknown."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pytest_vf.config.settings import Price
from pytest_vf.dialects.dialect import Native
from pytest_vf.models.bills import Part, hides_a_charge, parts_of, searches_in
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.records.trace import Usage

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

_WRITE_FACTOR = 1.25
_HOUR_WRITE_FACTOR = 2
"""What Anthropic charges for writing to a cache of five minutes or an hour, as factors of the input price."""
_READERS = {
    "chat": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "images": ("openai", "images"),
    "messages": ("anthropic", "default"),
    "gemini": ("google", "default"),
    "converse": ("aws", "default"),
}
"""For each API, its maker in genai-prices and the flavor under which that library reads it."""
_MALFORMED = (ValueError, TypeError, AttributeError)
_MODEL = re.compile(r'"model"\s*:\s*"([^"]*)"')


def cost_of(
    usage: Usage, endpoint: Endpoint, price: Price, reply: Native | None = None, unlisted: float | None = None
) -> float | None:
    """Return a call's cost: by the user's price, else the provider's own figure, else genai-prices' list.

    `unlisted` is the cost if none of these has the model.
    """
    reply = reply or Native("", {})
    try:
        if hides_a_charge(reply.body):
            return usage.cost
        if price.input is not None and price.output is not None:
            tokens = _by_the_users_price(usage, price.input, price.output, price, reply)
        elif usage.cost is not None:
            return usage.cost
        else:
            provider = _provider_of(endpoint)
            tokens = sum(
                _by_the_list(usage, endpoint, provider, reply, part) for part in parts_of(reply.body)
            )
        return tokens + _fees(endpoint, price, reply)
    except LookupError:
        return unlisted
    except _MALFORMED:
        return None


def of_embeddings(text: str) -> Native:
    """Give what `cost_of` needs of a reply with embeddings. The rest is not parsed, since it is large."""
    found = _MODEL.match(text, max(0, text.rfind('"model"')))
    return Native("embeddings", {"model": found and found[1]})


def usage_in(reply: Native, endpoint: Endpoint, price: Price) -> Usage | None:
    """Give the usage of a reply that no dialect of ours has read, if genai-prices can read it."""
    counts = _counts_in(reply, None)
    usage = Usage(
        input_tokens=counts.get("input_tokens", 0),
        output_tokens=counts.get("output_tokens", 0),
        cached_tokens=counts.get("cache_read_tokens"),
        cache_write_tokens=counts.get("cache_write_tokens"),
        reasoning_tokens=counts.get("output_reasoning_tokens"),
    )
    if not (usage.input_tokens and usage.output_tokens):
        return None
    usage.cost = cost_of(usage, endpoint, price, reply)
    return usage


def _by_the_users_price(usage: Usage, read: float, wrote: float, price: Price, reply: Native) -> float:
    """Price the tokens, at one rate for every tier."""
    cached = min(usage.cached_tokens or 0, usage.input_tokens)
    written = usage.cache_write_tokens or 0
    parts = parts_of(reply.body) if written else []
    counts = [_counts_in(Native(reply.dialect, part.reply), None) for part in parts]
    for_an_hour = sum(one.get("cache_write_1h_tokens", 0) for one in counts)
    write_price = _WRITE_FACTOR * read if price.cache_write is None else price.cache_write
    terms = (
        max(0, usage.input_tokens - cached - written) * read,
        cached * (read if price.cached is None else price.cached),
        (written - for_an_hour) * write_price,
        for_an_hour * max(write_price, _HOUR_WRITE_FACTOR * read),
        usage.output_tokens * wrote,
    )
    return sum(terms) / 1e6


def _by_the_list(usage: Usage, endpoint: Endpoint, provider: "Provider", reply: Native, part: Part) -> float:
    """Price the tokens of one part of a call. Raise `ValueError` if the list lacks its surcharge."""
    import genai_prices

    model = _model_of(endpoint, provider, part.model)
    counts = _counts_in(Native(reply.dialect, part.reply), provider)
    counts.pop("web_searches", None)  # they are among the fees
    if part.reply is reply.body:  # we know more spellings of the counts than the library does
        counts["input_tokens"] = max(usage.input_tokens, counts.get("input_tokens", 0))
        counts["output_tokens"] = max(usage.output_tokens, counts.get("output_tokens", 0))
        counts["cache_read_tokens"] = min(usage.cached_tokens or 0, usage.input_tokens)
        counts.setdefault("cache_write_tokens", usage.cache_write_tokens)
    elif not counts:
        raise ValueError("an iteration has no counts")
    tokens = genai_prices.Usage(**counts)
    listed = model.calc_price(tokens, provider, price_context=part.context)
    for name, value in part.surcharges.items():  # for one that it lacks, the library gives the standard price
        without = model.calc_price(tokens, provider, price_context=part.context | {name: ""})
        if listed.model_price == without.model_price:
            raise ValueError(f"no price is listed for {value}")
    return float(listed.total_price)


def _fees(endpoint: Endpoint, price: Price, reply: Native) -> float:
    """Price the searches. Raise `ValueError` if neither the user nor the list has a price for them."""
    searches = searches_in(reply.body)
    if not searches or price.search is not None:
        return sum(searches.values()) * (price.search or 0) / 1000
    answered = parts_of(reply.body)[0].model
    with suppress(LookupError):
        try:
            provider = _provider_of(endpoint)
        except LookupError:  # a proxy passes on what the model's maker charges
            provider = _price_list().find_provider(answered or endpoint.model, None, None)
        listed = _model_of(endpoint, provider, answered).get_prices(datetime.now(UTC))
        rates = {name: getattr(listed, f"{name}_kcount") for name in searches}
        if None not in rates.values():
            return sum(count * float(rates[name]) for name, count in searches.items()) / 1000
    raise ValueError("no price is listed for a search")


def _counts_in(reply: Native, provider: "Provider | None") -> dict[str, Any]:
    """Have genai-prices read a reply: as its provider's if it knows that one's ways, else as the maker's."""
    if reply.dialect not in _READERS:
        return {}
    maker, flavor = _READERS[reply.dialect]
    readers = [(_price_list().find_provider(None, maker, None), flavor)]
    if provider and reply.dialect == "chat":
        readers = [(provider, "chat"), (provider, "default"), *readers]
    for reader, flavor in readers:
        with suppress(*_MALFORMED):
            return dict(vars(reader.extract_usage(reply.body, api_flavor=flavor)[1]))
    return {}


def _provider_of(endpoint: Endpoint) -> "Provider":
    """Find the provider whose list prices hold at an address, or raise `LookupError`."""
    if endpoint.provider:
        return _price_list().find_provider(None, endpoint.provider, None)
    if not endpoint.base_url.startswith("https://"):
        raise LookupError(endpoint.model)
    return _price_list().find_provider(None, None, endpoint.base_url.partition("?")[0])


def _model_of(endpoint: Endpoint, provider: "Provider", answered: str) -> "ModelInfo":
    """Find the model that answered in a provider's list, or raise `LookupError`."""
    asked = endpoint.model
    names = [answered or asked]
    if provider.id == "aws":  # only the request's name has the region, which sets the price
        names.insert(0, asked)
    elif provider.id != "azure" and asked in answered:  # a new snapshot. A deployment's name says nothing
        names.append(asked)
    for name in names:
        with suppress(LookupError):
            return _price_list().find_provider_model(name, provider, None, None)[1]
    raise LookupError(answered or asked)


def _price_list() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot()
