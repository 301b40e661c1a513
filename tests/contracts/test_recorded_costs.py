"""Our cost of real providers' replies, against what genai-prices makes of the same reply."""

import json
from contextlib import suppress

import genai_prices
import pytest

from pytest_vf.config.settings import Price
from pytest_vf.dialects import DIALECTS
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure
from pytest_vf.models.prices import cost_of
from pytest_vf.models.replies import parse_reply
from support.project import DATA

PROVIDERS = sorted(path.stem for path in DATA.glob("recorded/*.jsonl"))


def by_the_library(row, body):
    """Price a reply, or give None for an unknown model. What the library's readers leave out is added."""
    if iterations := (body.get("usage") or {}).get("iterations"):
        return sum(by_the_library(row, {"model": body["model"], "usage": one} | one) for one in iterations)
    for flavor in (row["dialect"], "default"):
        with suppress(LookupError, ValueError):
            found = genai_prices.extract_usage(body, provider_api_url=row["url"], api_flavor=flavor)
            add_what_it_leaves_out(found.usage, body)
            is_flex = "ON_DEMAND_FLEX" in row["body"]
            return float(
                found.calc_price(price_context={"service_tier": "flex"} if is_flex else {}).total_price
            )
    return None


def add_what_it_leaves_out(counts, body):
    usage = body.get("usage") or {}
    text = json.dumps(body.get("output") or body.get("candidates"))
    counts.web_searches += text.count('"type": "search"') + text.count('"webSearchQueries": ["')
    counts.web_searches += "search-preview" in body.get("model", "")  # it searches before each reply
    counts.storage_searches = text.count('"type": "file_search_call"')
    if "prompt_tokens" in usage:
        counts.output_tokens = usage["total_tokens"] - usage["prompt_tokens"]  # Gemini's thinking
        counts.cache_read_tokens += usage.get("num_cached_tokens", 0)  # Mistral's


@pytest.mark.parametrize("provider", PROVIDERS)
def test_our_cost_is_the_providers_own_figure_or_the_librarys(provider):
    for row in map(json.loads, (DATA / f"recorded/{provider}.jsonl").read_text().splitlines()):
        try:
            response = parse_reply(DIALECTS[row["dialect"]], row["body"])
        except Failure:
            continue
        if not response.usage:
            continue
        expected = response.usage.cost or by_the_library(row, response.native.body)
        endpoint = Endpoint(row["request"].get("model", ""), row["url"], ())
        if expected is not None:
            cost = cost_of(response.usage, endpoint, Price(), response.native)
            assert cost == pytest.approx(expected), row["name"]
