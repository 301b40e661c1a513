import pytest

from pytest_vf.config.settings import Price
from pytest_vf.dialects import DIALECTS
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.prices import cost_of
from pytest_vf.records.trace import Usage

USAGE = Usage(input_tokens=1_000_000, output_tokens=100_000, cached_tokens=500_000)


def endpoint(model, provider=None):
    return Endpoint(model, "http://localhost:8000/v1", ("chat",), provider=provider)


def test_a_listed_model_is_priced_only_at_its_provider():
    assert cost_of(USAGE, endpoint("gpt-4o-mini", "openai"), Price()) == pytest.approx(0.075 + 0.0375 + 0.06)
    assert cost_of(USAGE, endpoint("gpt-4o-mini"), Price()) is None
    assert cost_of(USAGE, endpoint("no-such-model", "openai"), Price()) is None


def test_the_users_price_comes_first():
    assert cost_of(USAGE, endpoint("gpt-4o-mini", "openai"), Price(input=2, output=10, cached=1)) == 2.5


@pytest.mark.parametrize(
    ("figures", "cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 10}}, 10.5),
        ({"cost": 0.5, "is_byok": True}, None),
        ({"cost": {"total": 1}}, None),
    ],
)
def test_the_providers_own_figure(figures, cost):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, **figures}
    response = DIALECTS["chat"].read_response({"choices": [{"message": {"content": "a"}}], "usage": usage})
    assert cost_of(response.usage, endpoint("m"), Price()) == cost


@pytest.mark.parametrize(
    ("ticks", "cost"), [(5_000_000_000, 0.5), (0, None)], ids=["at xAI", "on Azure, which bills by itself"]
)
def test_xais_own_figure(ticks, cost):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost_in_usd_ticks": ticks}
    response = DIALECTS["chat"].read_response({"choices": [{"message": {"content": "a"}}], "usage": usage})
    assert cost_of(response.usage, endpoint("m"), Price()) == cost
