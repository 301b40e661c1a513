"""Values that only a provider can judge, and streams that are binary or end in an error."""

import json

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import DIALECTS, aws_events, sse
from pytest_vf.models.outgoing import prepare
from pytest_vf.models.replies import reported_error

USER = [{"role": "user", "content": "x"}]
SAMPLING = {
    "chat": ["temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed"],
    "responses": ["temperature", "top_p", "max_output_tokens"],
    "messages": ["temperature", "top_p", "top_k", "max_tokens", "stop_sequences"],
    "gemini": ["temperature", "topP", "topK", "maxOutputTokens", "stopSequences"],
}


def body_with(dialect, fields):
    if dialect == "gemini":
        return {"model": "m", "contents": [{"parts": [{"text": "x"}]}], "generationConfig": fields}
    return {"model": "m", "input" if dialect == "responses" else "messages": USER, **fields}


@pytest.mark.parametrize("dialect", SAMPLING)
@pytest.mark.parametrize("value", [-1, 0, 1.5, 10**9, "auto", True, [1], {"a": 1}])
def test_any_sampling_value_reaches_a_provider_of_the_same_api(dialect, value):
    for name in SAMPLING[dialect]:
        body = body_with(dialect, {name: value})
        sent = prepare(DIALECTS[dialect].read_request(body), Sampling(), "m", DIALECTS[dialect]).body
        assert sent.items() >= body.items()


def test_an_odd_value_is_named_as_lost_in_another_api_and_the_rest_is_carried():
    request = DIALECTS["chat"].read_request(body_with("chat", {"top_p": -1, "temperature": 0}))
    out = prepare(request, Sampling(), "m", DIALECTS["messages"])
    assert (out.lost, out.body["temperature"], "top_p" in out.body) == (["top_p"], 0, False)


@given(st.lists(st.dictionaries(st.text(), st.text()), max_size=4), st.integers(0, 600))
def test_frames_are_read_back_wherever_a_chunk_ends_and_botocore_accepts_them(events, cut):
    frames = aws_events.from_sse(map(sse.event, events))
    first, size = aws_events.to_sse(frames[:cut])
    rest, _ = aws_events.to_sse(frames[size:])
    assert list(map(json.loads, sse.read_events((first + rest).decode()))) == events
    theirs = EventStreamBuffer()
    theirs.add_data(frames)
    assert [frame.headers[":event-type"] for frame in theirs] == ["chunk"] * len(events)


@given(st.lists(st.sampled_from([b"\0\0\0", b"\0", b"\x10", b"\x14", b"\xff"])).map(b"".join))
def test_no_bytes_break_the_reader_of_frames(data):
    assert aws_events.to_sse(data)[1] <= len(data)


@pytest.mark.parametrize(
    ("event", "is_error"),
    [
        ({"error": {"message": "down"}}, True),
        ({"type": "error", "message": "down"}, True),
        ({"type": "response.failed", "response": {"error": {"message": "down"}}}, True),
        ({"choices": [{"finish_reason": "error"}]}, True),
        ({"type": "response.created", "response": {"error": None}}, False),
        ({"choices": [{"delta": {"content": '{"error": "the model says so"}'}}]}, False),
    ],
)
def test_an_error_is_found_in_a_stream_that_is_cut_after_it(event, is_error):
    assert bool(reported_error(f'data: {{}}\n\ndata: {json.dumps(event)}\n\ndata: {{"cu')) == is_error
