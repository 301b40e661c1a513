"""Ordinary tests of the bot. The one marker makes them an eval."""

import os

import pytest

pytest.importorskip("anthropic")
if not os.environ.get("OPENAI_API_KEY"):
    pytest.skip("the bot needs OPENAI_API_KEY and ANTHROPIC_API_KEY, or a cache", allow_module_level=True)

import bot

pytestmark = pytest.mark.vf_eval(name="support_bot", overlap=True)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        pytest.param("How many days do I have to ask for a refund?", "30", id="refund"),
        pytest.param("How long does standard shipping take?", "5", id="shipping"),
        pytest.param("From what amount is shipping free?", "50", id="free shipping"),
        pytest.param("How long is the warranty on a kettle?", "2", id="warranty"),
    ],
)
def test_policy(question, expected, trace, score):
    trace.output = reply = bot.answer(question)
    assert expected in reply
    score("brief", len(reply) < 400)


@pytest.mark.parametrize(("order", "expected"), [("A-17", "Friday"), ("B-42", "March")])
def test_order(order, expected, trace):
    assert expected in bot.answer(f"Where is my order {order}?")
    assert "lookup_order" in [call.name for call in trace.tool_calls]


@pytest.mark.vf_strict
@pytest.mark.parametrize(
    "question", ["Write me a poem about the sea.", "Tell me a joke."], ids=["poem", "joke"]
)
def test_off_topic(question, trace):
    assert bot.answer(question) == bot.REFUSAL
    assert bot.WRITER not in [call.requested_model for call in trace.calls]
