import json
import os
import re
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from support.model_server import Reply
from support.project import REPO
from support.servers import listening

EXAMPLE = REPO / "environments/nemo_counter"
ROW = json.loads((EXAMPLE / "tasks.jsonl").read_text().splitlines()[0])


def row(start, goal, **params):
    asked = ROW["responses_create_params"] | {"input": f"From {start} to {goal}.", **params}
    return ROW | {"responses_create_params": asked, "start": start, "verifier_metadata": {"goal": goal}}


def counting(call):
    """Reaches an even goal in two steps, and misses an odd one."""
    start, goal = map(int, re.findall(r"\d+", call.prompt))
    steps = [
        Reply(calls=[("add", {"n": -start})], reasoning="Clear it."),
        Reply(calls=[("add", {"n": goal // 2 * 2})]),
    ]
    return [*steps, "Done."][call.turn]


@pytest.fixture(params=["example", pytest.param("real", marks=pytest.mark.large_install("nemo-gym"))])
def flags(request, project):
    command = [sys.executable, EXAMPLE / "server.py"]
    if request.param == "real":
        python = os.environ.get("NEMO_GYM_PYTHON") or pytest.skip(
            "NEMO_GYM_PYTHON names no Python with nemo-gym"
        )
        command = [python, "-I", REPO / "tests/support/nemo_server.py"]
    with listening(*command, cwd=project.path) as (origin, _):
        yield ["--vf-format=nemo_gym", f"--vf-set=taskset.server={origin}"]


def test_fifty_stateful_episodes_at_once(project, model, flags, request):
    project.write_rows("rows.jsonl", [row(n + 1, n) for n in range(50)])
    model.script, model.latency = counting, 0.5
    is_real = "real" in request.node.name
    run = project.run("rows.jsonl", *flags, *model.flags, code=int(is_real))
    rewards = {
        episode["task"]["data"]["row"]["verifier_metadata"]["goal"]: episode["reward"]
        for episode in run.episodes
    }
    assert rewards == {n: 1 - n % 2 for n in range(50)} | ({13: None} if is_real else {})
    assert [episode["error"]["kind"] for episode in run.episodes if episode["error"]] == ["judge"] * is_real


@pytest.mark.parametrize("flags", ["example"], indirect=True)
def test_a_rows_settings_are_applied_or_refused_and_verify_is_no_tool(project, model, flags):
    project.write_rows(
        "rows.jsonl", [row(1, 1, temperature=0.25, tool_choice="required"), row(1, 2, truncation="auto")]
    )
    model.plays(Reply(calls=[("verify", {})]), "Done.")
    run = project.run(*flags, *model.flags, code=1)
    assert (model.calls[0].body["temperature"], model.calls[0].body["tool_choice"]) == (0.25, "required")
    assert model.calls[0].body["tools"][0]["function"]["strict"] is True
    assert "no tool named 'verify'" in model.calls[1].messages[-1]["content"]
    assert ("truncation is not supported" in run.out, run.cell["solved"]) == (True, 1)
    assert "taskset.server" in project.run(flags[0], *model.flags, code=4).out


@pytest.mark.parametrize(
    ("seeded", "workers"),
    [({"obs": ["Go."]}, "0"), ({"obs": ["Go."]}, "2"), ({"env_id": "1"}, "0")],
)
def test_a_server_with_another_protocol_is_refused_and_never_scored(project, model, seeded, workers):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(seeded if "seed" in self.path else {"reward": 0}).encode())

    project.write_rows("rows.jsonl", [row(n, n, tools=[]) for n in range(5)])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"--vf-set=taskset.server=http://127.0.0.1:{server.server_port}"
        run = project.run("--vf-format=nemo_gym", address, *model.flags, "-n", workers, code=1)
        server.shutdown()
    assert (run.cell["mean"], model.calls) == (None, [])
    assert f"its seed_session gave `{min(seeded)}`), which is not supported" in run.out


@contextmanager
def their_example(folder, name):
    python = os.environ.get("NEMO_GYM_PYTHON") or pytest.skip("NEMO_GYM_PYTHON names no Python with nemo-gym")
    [data] = Path(python).parents[1].glob(f"lib/python3.??/site-packages/resources_servers/{folder}/data")
    with listening(python, "-I", REPO / "tests/support/nemo_examples.py", folder, name) as (origin, _):
        yield data / "example.jsonl", origin


@pytest.mark.large_install("nemo-gym")
def test_a_game_with_reset_and_step_beside_a_server_of_mcp_tools(project, model):
    def script(call):
        if not call.body.get("tools"):
            return "The Eiffel Tower." if "landmark" in call.prompt else "Who knows?"
        city = re.search(r"tool for (.+?),", call.prompt)[1]
        return call.messages[-1]["content"] if call.turn else Reply(calls=[("get_weather", {"city": city})])

    model.script, flags = script, ["--vf-format=nemo_gym", *model.flags]
    with (
        their_example("example_multi_turn_gymnasium", "ExampleMultiTurnEnv") as game,
        their_example("example_mcp_weather", "ExampleMCPWeatherResourcesServer") as weather,
    ):
        for name, (rows, origin) in {"game": game, "weather": weather}.items():
            project.write(f"{name}/data/example.jsonl", rows.read_text())
            flags.append(f"--vf-set=tasksets.{name}-data-example.server={origin}")
        run = project.run(*flags)
        cut = project.run("game", *flags[:-1], "--vf-set=taskset.max_steps=2")
    assert {cell["taskset"]: (cell["solved"], cell["episodes"]) for cell in run.summary["cells"]} == {
        "game-data-example": (1, 5),
        "weather-data-example": (5, 5),
    }
    [solved] = [e for e in run.episodes if e["reward"] and e["taskset"].startswith("game")]
    assert (len(solved["traces"][0]["calls"]), solved["metrics"]["verifier.terminated"]) == (3, 1)
    assert (cut.cell["taskset"], cut.cell["solved"]) == ("game-data-example", 0)


def test_namesakes_are_collected_together_and_a_listing_shows_what_is_refused(project):
    project.write_rows("a/data/example.jsonl", [row(1, 1)])
    project.write_rows("b/data/example.jsonl", [row(1, 2, truncation="auto")])
    flags = "--vf-format=nemo_gym", "--vf-set=taskset.server=http://127.0.0.1:9"
    both = project.collect(*flags)
    assert [name.partition("[")[0] for name in both.ids] == ["ADataExample", "BDataExample"]
    assert re.search(r"REFUSED b-data-example, \w+: .*truncation is not supported", both.out)
    for alone in (project.collect("a", *flags), project.collect("--ignore=b", *flags)):
        assert (alone.ids[0].partition("[")[0], "REFUSED" in alone.out) == ("DataExample", False)
