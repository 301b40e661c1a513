import asyncio
import json
import socket
import sys
import time

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from pytest_vf.cli import main, otlp_sending
from pytest_vf.report.otlp import as_otlp
from support.episodes import Echo, play
from support.exported import START, calls, episode_of, result, says, trace_of, user, varied, write_run
from support.model_server import error
from support.project import REPO

PROTOBUF = "application/x-protobuf"


def spans_in(requests):
    return [span for request in requests for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]]


def spans_of(*episodes):
    return spans_in(as_otlp(episodes, "run"))


def values(holder):
    return {one["key"]: next(iter(one["value"].values())) for one in holder["attributes"]}


def outline(spans):
    """Give each span's name, indented by its depth, with its start and its end in seconds from START."""
    depths = {None: -1}
    for span in spans:
        depths[span["spanId"]] = depths[span.get("parentSpanId")] + 1
        start, end = (int(span[f"{edge}TimeUnixNano"]) // 10**9 - START for edge in ("start", "end"))
        yield f"{'  ' * depths[span['spanId']]}{span['name']} {start} {end}"


def test_an_episode_is_a_tree_of_spans():
    assert list(outline(spans_of(varied()[0]))) == [
        "invoke_workflow Tasks -2 61",
        "  invoke_agent agent 0 41",
        "    chat m 0 1",
        "    execute_tool tool_a 1 30",
        "      invoke_agent subagent 10 21",
        "        chat m 10 11",
        "        execute_tool tool_s 11 20",
        "        chat m 20 21",
        "    chat m 30 31",
        "    execute_tool tool_b 31 40",
        "    execute_tool tool_c 31 40",
        "    chat m 40 41",
        "  invoke_agent judge 60 61",
        "    chat m 60 61",
    ]


def test_the_spans_follow_the_conventions():
    root, *_, failed, _, last, _, _ = spans_of(varied()[0])
    [event] = root["events"]
    assert event["name"] == "gen_ai.evaluation.result"
    assert values(event) == {
        "gen_ai.evaluation.name": "right",
        "gen_ai.evaluation.score.value": 1,
        "gen_ai.evaluation.explanation": "It is.",
        "vf.weight": 1,
    }
    assert (
        values(root).items() >= {"vf.task": "delegating", "vf.reward": 1, "vf.metrics.colour": "red"}.items()
    )
    assert failed["status"] == {"code": 2, "message": "No such file."}
    chat = values(last)
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": "10",
        "gen_ai.usage.cache_read.input_tokens": "2",
    }
    assert chat.items() >= expected.items()
    messages = json.loads(chat["gen_ai.input.messages"]) + json.loads(chat["gen_ai.output.messages"])
    assert [" ".join([one["role"], *(part["type"] for part in one["parts"])]) for one in messages] == [
        "system text",
        "user text blob",
        "assistant reasoning tool_call",
        "tool tool_call_response",
        "assistant tool_call tool_call",
        "tool tool_call_response",
        "tool tool_call_response",
        "assistant server_tool_call server_tool_call_response text",
    ]


def test_an_error_has_no_evaluation():
    [root] = spans_of(varied()[2])
    assert (root["status"]["message"], values(root)["error.type"]) == ("No image.", "runtime")
    assert ("events" in root, "vf.reward" in values(root)) == (False, False)


def test_an_eval_test_has_its_output_and_its_embeddings():
    root, _, *below = spans_of(varied()[3])
    assert "Sorry!" in values(root)["gen_ai.output.messages"]
    assert sorted(span["name"] for span in below) == ["chat m", "chat m", "embeddings m"]


def test_calls_without_a_start_are_laid_end_to_end_and_a_hit_takes_no_time():
    trace = trace_of(*([user(text), says()] for text in "abc"), start=None)
    trace.calls[1].cached = True
    spans = spans_of(episode_of(trace))
    assert [line.strip() for line in outline(spans)][2:] == ["chat m 0 1", "chat m 1 1", "chat m 1 2"]
    assert all(values(span)["vf.start_is_estimated"] for span in spans[2:])


@pytest.mark.parametrize("name", ["format_1", "format_1_eval_tests"])
def test_an_older_run_has_a_trace_for_each_episode(capsys, name):
    run = REPO / "tests/stored" / name / "run"
    assert main(["export", str(run), "--as=otlp"]) == 0
    spans = spans_in(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len({span["traceId"] for span in spans}) == len((run / "episodes.jsonl").read_text().splitlines())


def test_ids_are_unique_and_last_until_a_rescore():
    spans = spans_of(*varied())
    assert spans == spans_of(*varied())
    assert len({span["spanId"] for span in spans}) == len(spans)
    assert spans_of(episode_of())[0]["traceId"] != spans_of(episode_of(reward=0))[0]["traceId"]


def long_episode():
    history = [user("Go.")]
    conversations = []
    for turn in map(str, range(20)):
        conversations.append([*history, calls(turn)])
        history += [calls(turn), result(turn, "x" * 10_000)]
    return episode_of(trace_of(*conversations))


def test_a_long_episode_is_split_over_requests():
    requests = list(as_otlp([long_episode()], "run"))
    assert len(spans_in(requests)) == 42
    assert len(requests) > 3
    assert max(len(json.dumps(request)) for request in requests) < 510_000


async def test_a_call_starts_with_the_attempt_that_succeeded(model):
    async def slow(_):
        await asyncio.sleep(0.05)
        return "ok"

    asked = []
    model.plays(lambda _: asked.append(time.time()) or error(503, retry_after=0.2), slow)
    [call] = (await play(Echo(prompt="ok"), model)).traces[0].calls
    assert call.attempts == 2
    assert asked[0] < call.start < call.start + call.seconds <= time.time() + 0.001


class Receiver:
    """Answers with each of `answers` in turn, and then takes all."""

    def __init__(self):
        self.answers = []
        self.requests = []
        self.spans = []

    async def handle(self, http):
        self.requests.append(http)
        if self.answers:
            return self.answers.pop(0)
        request = ExportTraceServiceRequest.FromString(await http.read())
        self.spans += request.resource_spans[0].scope_spans[0].spans
        return web.Response(content_type=PROTOBUF)


@pytest.fixture
def receiver(model, monkeypatch):
    monkeypatch.setattr(otlp_sending, "_PAUSES", (0, 0))
    receiver = Receiver()
    runner = web.ServerRunner(model.call(_server(receiver.handle)))
    listener = socket.create_server(("127.0.0.1", 0))
    receiver.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    model.call(runner.setup())
    model.call(web.SockSite(runner, listener).start())
    yield receiver
    model.call(runner.cleanup())


async def _server(handler):
    return web.Server(handler)


@pytest.fixture
def export(tmp_path):
    run = write_run(tmp_path / "run", varied())
    return lambda *flags: main(["export", run, "--as=otlp", *flags])


def partly(**fields):
    body = ExportTraceServiceResponse(partial_success=fields).SerializeToString()
    return web.Response(body=body, content_type=PROTOBUF)


def test_a_receiver_gets_the_spans_of_the_file(receiver, export, capsys):
    receiver.answers = [web.Response(status=503), web.Response(status=429, headers={"retry-after": "0"})]
    assert export(f"--endpoint={receiver.url}", "--header=Authorization=Bearer a=b") == 0
    expected = spans_of(*varied())
    assert capsys.readouterr().out == f"Sent {len(expected)} spans to {receiver.url}/v1/traces\n"
    http = receiver.requests[-1]
    assert (http.path, http.content_type, http.headers["authorization"]) == (
        "/v1/traces",
        PROTOBUF,
        "Bearer a=b",
    )
    assert [
        (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()) for span in receiver.spans
    ] == [(span["traceId"], span["spanId"], span.get("parentSpanId", "")) for span in expected]


def test_the_environment_sends_nothing(receiver, export, monkeypatch):
    for name in ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        monkeypatch.setenv(name, receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=for-another-receiver")
    assert (export(), receiver.requests) == (0, [])
    assert export(f"--endpoint={receiver.url}/own") == 0
    assert [(http.path, "x-key" in http.headers) for http in receiver.requests] == [("/own", False)]


KEY = "the-key-of-the-receiver"
ANSWERS = {
    "refused the traces: 401 No [redacted]": lambda: [web.Response(status=401, text=f"No {KEY}")],
    "refused the traces: 307": lambda: [web.Response(status=307, headers={"location": "/elsewhere"})],
    "refused the traces: 503": lambda: [web.Response(status=503) for _ in range(3)],
    "rejected 2 spans: Too old.": lambda: [partly(rejected_spans=2, error_message="Too old.")],
    "rejected 1 span": lambda: [web.json_response({"partialSuccess": {"rejectedSpans": "1"}})],
    "does: 200 <html>": lambda: [web.Response(text="<html>", content_type="text/html")],
    "does: 200 nonsense": lambda: [web.Response(text="nonsense", content_type=PROTOBUF)],
    "does: 200 {": lambda: [web.Response(text="{", content_type="application/json")],
}


@pytest.mark.parametrize("problem", ANSWERS)
def test_anything_but_a_whole_success_is_an_error(receiver, export, capsys, problem):
    receiver.answers = ANSWERS[problem]()
    assert export(f"--endpoint={receiver.url}", f"--header=Authorization=Bearer {KEY}") == 4
    out, err = capsys.readouterr()
    assert (out, problem in err, receiver.answers, receiver.spans) == ("", True, [], [])


def test_a_warning_that_rejects_nothing_is_passed_on(receiver, export, capsys):
    receiver.answers = [partly(error_message="Use gzip.")]
    assert export(f"--endpoint={receiver.url}") == 0
    assert "warns: Use gzip." in capsys.readouterr().err


def test_a_receiver_that_is_down_is_an_error(export, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert export(f"--endpoint=http://127.0.0.1:{closed.getsockname()[1]}") == 4
    assert "gave no answer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--endpoint=", "takes a URL"),
        ("--endpoint=localhost:4318", "takes a URL"),
        ("--endpoint=URL --as=csv", "goes with --as otlp"),
        ("--endpoint=URL --out=traces.jsonl", "in place of --out"),
        ("--endpoint=URL --header=key", "NAME=VALUE"),
        ("--header=a=b", "needs --endpoint"),
    ],
)
def test_bad_flags_send_nothing(receiver, export, capsys, flags, problem):
    assert export(*flags.replace("URL", receiver.url).split()) == 4
    assert (problem in capsys.readouterr().err, receiver.requests) == (True, [])


def test_only_sending_needs_the_extra(receiver, export, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest_vf.cli.otlp_sending", None)
    assert (export(), export(f"--endpoint={receiver.url}")) == (0, 4)
    assert "needs the extra `otlp`" in capsys.readouterr().err
