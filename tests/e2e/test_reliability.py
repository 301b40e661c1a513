import asyncio
import socket
import ssl
from itertools import pairwise
from xml.etree import ElementTree

import pytest
import trustme

from benchmarks.chaos import chaos
from support.faults import FAULTS
from support.model_server import ModelServer, error


def test_chaos_loses_and_miscounts_nothing(tmp_path):
    found = chaos(tmp_path, episodes=400)
    assert found["faults"] > 40
    assert (found["records"], found["distinct"], found["errors"]) == (400, 400, 0)
    assert found["mean"] == found["fault-free mean"]
    assert (found["worker killed"], found["run killed"]) == (True, True)


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        (lambda _: error(403), "OPENAI_API_KEY"),
        (lambda _: error(404, "no such model"), "--vf-model"),
        (lambda _: error(400, "x is not a valid model ID"), "--vf-model"),
        (FAULTS["502"], "--vf-base-url"),
        (None, "--vf-base-url"),
    ],
    ids=["key", "model", "model as 400", "dead behind a proxy", "dead"],
)
def test_a_server_that_fails_every_call_stops_the_run_with_one_message(project, model, script, advice):
    project.echoes(1000)
    model.script = script
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = model.url if script else f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        run = project.run("--vf-model=m", f"--vf-base-url={url}", code=1)
    assert (run.out.count(f"{advice}"), "The run was stopped" in run.out) == (1, True)
    assert run.cell["missing"] > 800


def test_under_a_rate_limit_the_run_slows_down_loses_nothing_and_recovers(project, model):
    project.echoes(900)
    state = {"busy": 0, "answered": 0, "refused": 0, "late peak": 0}

    async def script(call):
        if state["answered"] < 200 and state["busy"] >= 8:
            state["refused"] += 1
            return error(429)
        state["busy"] += 1
        await asyncio.sleep(0.15)
        state["late peak"] = max(state["late peak"], state["busy"])
        state["busy"], state["answered"] = state["busy"] - 1, state["answered"] + 1
        return call.prompt

    model.script = script
    run = project.run(*model.flags, "--vf-set=provider.retries=0")
    assert (run.cell["solved"], "is rate limited" in run.out) == (900, True)
    assert state["refused"] < 150
    assert state["late peak"] > 24


def test_a_cap_on_requests_holds_over_all_workers(project, model):
    project.echoes(40)
    flags = ("--vf-set=provider.requests_per_minute=600", "--vf-set=limits.timeout=2", "-n", "2")
    cell = project.run(*model.flags, *flags).cell
    assert (cell["solved"], cell["truncated"]) == (40, 0)
    # A busy machine can delay the first few, but two separate caps would halve the whole span.
    assert sum(later.time - earlier.time for earlier, later in pairwise(model.calls)) > 3


def test_a_private_certificate_authority(project, monkeypatch):
    project.echoes(1)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(project.path / "ca.pem")
    with ModelServer(tls) as model:
        assert "SSL_CERT_FILE" in project.run(*model.flags, "--vf-set=provider.retries=0", code=1).out
        monkeypatch.setenv("SSL_CERT_FILE", str(project.path / "ca.pem"))
        assert project.run(*model.flags).cell["solved"] == 1


def test_no_key_and_no_control_character_reaches_any_output(project, model, monkeypatch):
    key, noise = "sk-very-secret-key", "\x1b[2J\x00\x07\ud800]]><x>\n::error::forged\u202e"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
    task = """
        @vf.metric
        def crash(self, trace):
            import logging
            logging.warning(trace.last_reply)
            assert self.id != "t1", trace.last_reply
    """
    project.echoes(3, task=task)
    model.script = lambda call: error(400, f"{noise} {key}") if call.prompt == "0" else f"{noise} {key}"
    flags = ("--vf-strict", "--junitxml=junit.xml", "-o", "junit_logging=all", "-rA", "-l", "--full-trace")
    run = project.run(*model.flags, *flags, "--log-level=DEBUG", code=1)
    assert not set("\x1b\x00\x07\u202e") & set(run.out)
    assert "\n::error::" not in run.out
    assert len(list(ElementTree.parse(project.path / "junit.xml").iter("failure"))) == 3
    written = [path.read_bytes() for path in project.path.rglob("*") if path.is_file()]
    assert not any(key.encode() in data for data in (*written, run.out.encode()))


def test_a_prompt_that_never_fits_is_pointed_out(project, model):
    project.echoes(2)
    model.script = lambda _: error(400, "This model's maximum context length is 4096 tokens.")
    assert "in 2 scored episodes not even the first request fitted" in project.run(*model.flags).out
