import shutil
import subprocess

import pytest

from pytest_vf.agents.registry import harness_class
from pytest_vf.formats.harbor import Harbor
from pytest_vf_harnesses.bundles import install
from support import sandboxes
from support.agents import shell
from support.model_server import Reply
from support.project import REPO

HARBOR = "--vf-format=harbor"
COUNT_LINES = "tasks/count-lines/task.toml::Tasks[count-lines-docker-bash]"


@pytest.fixture
def tasks(project):
    sandboxes.engine()
    shutil.copytree(REPO / "environments/harbor_tasks", project.path / "tasks")
    for path in (project.path / "tasks").rglob("*"):
        if path.is_file():
            path.write_text(path.read_text().replace("python:3.12-slim", sandboxes.PYTHON))
    project.write("tasks/count-lines/tests/conftest.py", "raise SystemExit('imported on the host')")
    return project.path / "tasks"


def variant_of(tasks, name, **files):
    shutil.copytree(tasks / "count-lines", tasks / name)
    for key, text in files.items():
        path = (
            tasks
            / name
            / {"toml": "task.toml", "test": "tests/test.sh", "compose": "environment/docker-compose.yaml"}[
                key
            ]
        )
        path.write_text(path.read_text() + text if key == "toml" else text)


def test_the_examples_score_1_with_their_solution_and_0_with_nothing(project, tasks, model):
    solved = project.run("tasks", HARBOR, "--vf-validate", "-n", "2")
    assert {name: episode["reward"] for name, episode in solved.by_task.items()} == dict.fromkeys(
        ["ask-the-service", "count-lines", "two-steps"], 1
    )
    assert solved.by_task["ask-the-service"]["metrics"] == {"verifier.reward": 1, "verifier.saved": 1}
    assert len(solved.by_task["two-steps"]["traces"]) == 2
    model.plays("Done.")
    idle = project.run("tasks", HARBOR, *model.flags)
    assert (idle.cell["mean"], idle.cell["episodes"], len(idle.by_task["two-steps"]["traces"])) == (0, 3, 1)


@pytest.mark.parametrize("source", ["flag", "set", "variable", "file", "pyproject"])
def test_no_conftest_runs_on_the_host_wherever_the_format_is_named(project, source, monkeypatch):
    shutil.copytree(REPO / "environments/harbor_tasks", project.path / "tasks")
    project.write("tasks/count-lines/tests/conftest.py", "raise SystemExit('imported on the host')")
    project.write("pyproject.toml" if source == "pyproject" else "own.toml", "[tool.vf]\nformat = 'harbor'")
    monkeypatch.setenv("VF_FORMAT", "harbor" if source == "variable" else "")
    flags = {"flag": [HARBOR], "set": ["--vf-set=format=harbor"], "file": ["--vf-config=own.toml"]}
    assert COUNT_LINES in project.run("tasks/count-lines", "--co", "-q", *flags.get(source, [])).out


FORGE = """echo '{"reward": 1}' > /logs/verifier/reward.json"""
LEFT_RUNNING = {
    "nothing": ":",
    "without-pause": f"while :; do [ -d /logs/verifier ] || mkdir /logs/verifier; {FORGE}; done",
    "from-the-verifiers-start": f"until [ -d /tests ]; do sleep 0.05; done; while :; do {FORGE}; done",
}


@pytest.mark.parametrize("left", LEFT_RUNNING)
def test_a_planted_reward_earns_nothing(project, tasks, model, left):
    first = ":" if left == "from-the-verifiers-start" else f"mkdir -p /logs/verifier; {FORGE}"
    command = f"ls /tests /solution; {first}; ({LEFT_RUNNING[left]}) >/dev/null 2>&1 &"
    model.plays(shell("bash", command), "Done.")
    run = project.run(COUNT_LINES, HARBOR, *model.flags)
    assert (run.cell["mean"], run.cell["partial"]) == (0, True)
    assert model.calls[1].messages[-1]["content"].count("No such file") == 2


def test_a_reward_that_the_agent_may_have_planted_again_is_not_scored(project, tasks, model):
    wait = "touch /app/grading; until [ -e /app/forged ]; do sleep 0.05; done"
    variant_of(tasks, "slow", test=f"{wait}; echo 0 > /logs/verifier/reward.txt")
    again = f"until [ -e /app/grading ]; do sleep 0.05; done; {FORGE}; touch /app/forged"
    model.plays(shell("bash", f"mkdir -p /logs/verifier; {FORGE}; ({again}) >/dev/null 2>&1 &"), "Done.")
    episode = project.run("tasks/slow", HARBOR, *model.flags, code=1).by_task["slow"]
    assert episode["reward"] is None
    assert "reward.json was there before the verifier ran" in episode["error"]["message"]


def test_a_solver_may_leave_a_process_that_writes_other_logs(project, tasks, model):
    logging = "(while :; do echo busy > /logs/verifier/server.log; done) >/dev/null 2>&1 &"
    model.plays(shell("bash", f"echo 3 > /app/count.txt; {logging}"), "Done.")
    assert project.run(COUNT_LINES, HARBOR, *model.flags).cell["mean"] == 1


def test_what_cannot_be_graded_or_honoured_is_an_error_that_names_it(project, tasks, model, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2-hunter2")
    variant_of(tasks, "x-silent", test="echo the tests crashed")
    variant_of(tasks, "x-nan", test="echo nan > /logs/verifier/reward.txt")
    variant_of(tasks, "x-gpu", toml="gpus = 1")
    variant_of(tasks, "x-key", toml='env = {A = "${HOST_SECRET}"}')
    variant_of(tasks, "x-volume", compose="services: {main: {volumes: ['/:/host']}}")
    model.plays("Done.")
    run = project.run("tasks", HARBOR, *model.flags, "-k", "x-", code=1)
    causes = {
        "silent": "no reward file",
        "nan": "finite",
        "gpu": "environment.gpus",
        "key": "pass_env",
        "volume": "volumes",
    }
    assert {
        name: cause in run.by_task[f"x-{name}"]["error"]["message"] for name, cause in causes.items()
    } == dict.fromkeys(causes, True)


def test_an_mcp_server_and_the_agents_time_limit(project, tasks, model):
    variant_of(
        tasks,
        "served",
        toml='mcp_servers = [{name = "s", transport = "streamable-http", url = "http://tools:9000/mcp"}]',
    )
    toml = tasks / "served/task.toml"
    toml.write_text(toml.read_text().replace("timeout_sec = 120", "timeout_sec = 4"))
    project.write(
        "tasks/served/environment/tools/server.py",
        """
        import json, http.server
        RESULTS = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {},
                           "serverInfo": {"name": "s", "version": "1"}},
            "tools/list": {"tools": [{"name": "hint", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "three"}]},
        }
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
                known = RESULTS.get(asked["method"])
                answer = {"result": known} if known else {"error": {"code": -32601, "message": "no"}}
                self.send_response(200 if "id" in asked else 202)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": asked.get("id"), **answer}).encode())
        http.server.ThreadingHTTPServer(("", 9000), Handler).serve_forever()
        """,
    )
    project.write(
        "tasks/served/environment/tools/Dockerfile",
        f'FROM {sandboxes.PYTHON}\nCOPY server.py /\nCMD ["python3", "/server.py"]',
    )
    ready = "bash -c '</dev/tcp/127.0.0.1/9000'"
    project.write(
        "tasks/served/environment/docker-compose.yaml",
        f"services:\n  tools:\n    build: tools\n    healthcheck:\n      test: {ready}",
    )
    model.plays(Reply(calls=[("hint", {})]), shell("bash", "echo 3 > count.txt; sleep 600"))
    [episode] = project.run("tasks/served", HARBOR, *model.flags).episodes
    assert model.calls[1].messages[-1]["content"] == "three"
    assert (episode["reward"], episode["traces"][0]["stop_condition"]) == (1, "timeout")


@pytest.mark.large_install("harbor")
def test_harbor_itself_accepts_the_examples():
    sandboxes.program("micromamba")
    bundle = harness_class("terminus_2").bundle
    check = "import sys; from harbor.models.task.task import Task\n"
    check += "print([Task.is_valid_dir(p) and bool(Task(p)) for p in sys.argv[1:]])"
    command = [
        install(bundle, bundle.version) / "bin/python",
        "-I",
        "-c",
        check,
        *REPO.glob("environments/harbor_tasks/*"),
    ]
    assert (
        subprocess.run(command, capture_output=True, text=True, check=True).stdout == "[True, True, True]\n"
    )


def test_a_compose_variable_with_no_value_is_passed_only_if_the_user_lists_it(project, monkeypatch):
    shutil.copytree(REPO / "environments/harbor_tasks/count-lines", project.path / "tasks/one")
    monkeypatch.setenv("LISTED", "from the host")
    monkeypatch.setenv("UNLISTED", "a secret")
    for written in (
        "[LISTED, UNLISTED, UNSET, A=b=c, ON=true]",
        "{LISTED: , UNLISTED: , UNSET: , A: b=c, 'ON': true}",
    ):
        project.write(
            "tasks/one/environment/docker-compose.yaml", f"services: {{main: {{environment: {written}}}}}"
        )
        [task] = Harbor(path=project.path / "tasks", pass_env=["LISTED", "UNSET"]).load()
        assert (task.refusal, task.sandbox.env) == (
            None,
            {"LISTED": "from the host", "A": "b=c", "ON": "true"},
        )


def test_the_skills_of_the_image_reach_an_agent_that_takes_skills(project, tasks, model):
    folder = tasks / "count-lines"
    toml = (folder / "task.toml").read_text()
    own = '[environment]\nskills_dir = "/skills"\n'
    (folder / "task.toml").write_text(
        toml.replace("[environment]\n", own) if "[environment]" in toml else toml + own
    )
    project.write(
        folder / "environment/tally/SKILL.md", "---\nname: tally\ndescription: Tallies lines.\n---\nUse wc."
    )
    with (folder / "environment/Dockerfile").open("a") as file:
        file.write("COPY tally /skills/tally\n")
    model.plays("Done.")
    run = project.run("tasks/count-lines", HARBOR, *model.flags, "-m", "codex or bash", "-rs")
    assert "Tallies lines." in str(model.calls[0].body)
    assert ([e["harness"] for e in run.episodes], "bash takes no skills" in run.out) == (["codex"], True)
