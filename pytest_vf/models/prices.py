"""What a call cost, in US dollars. Unknown stays unknown."""

from contextlib import suppress

from pytest_vf.config.settings import Price
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.records.trace import Usage

_WRITE_SURCHARGE = 1.25
"""What Anthropic charges for writing to a cache of five minutes, as a factor of the input price."""


def cost_of(usage: Usage, endpoint: Endpoint, price: Price) -> float | None:
    """Return a call's cost: by the user's price, else the provider's own figure, else genai-prices' list."""
    if price.input is not None and price.output is not None:
        cached = min(usage.cached_tokens or 0, usage.input_tokens)
        written = usage.cache_write_tokens or 0
        uncached = max(0, usage.input_tokens - cached - written)
        cached_price = price.input if price.cached is None else price.cached
        write_price = _WRITE_SURCHARGE * price.input if price.cache_write is None else price.cache_write
        input_cost = uncached * price.input + cached * cached_price + written * write_price
        return (input_cost + usage.output_tokens * price.output) / 1e6
    if usage.cost is not None or not (endpoint.provider or endpoint.base_url.startswith("https://")):
        return usage.cost
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens and min(usage.cached_tokens, usage.input_tokens),
        cache_write_tokens=usage.cache_write_tokens,
    )
    with suppress(LookupError, ValueError):
        if endpoint.provider:
            listed = genai_prices.calc_price(counts, endpoint.model, provider_id=endpoint.provider)
        else:
            listed = genai_prices.calc_price(counts, endpoint.model, provider_api_url=endpoint.base_url)
        return float(listed.total_price)
    return None
