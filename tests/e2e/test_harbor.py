import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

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


def play_each(project, tasks, model, cases, *flags, code=0):
    """Make a task of each case, whose agent runs the case's `agent`, and return the run."""
    for name, case in cases.items():
        folder = tasks / f"case-{name}"
        shutil.copytree(tasks / "count-lines", folder)
        (folder / "tests/conftest.py").unlink()
        files = {"instruction.md": f"<{name}> {case.get('asks', '')}", **case.get("files", {})}
        if "test" in case:
            files["tests/test.sh"] = f"#!/bin/bash\n{case['test']}\n"
        for path, text in files.items():
            project.write(folder / path, text)

    def agent(call):
        if call.messages[-1]["role"] == "tool":
            return "Done."
        return shell(
            "bash", next(cases[name]["agent"] for name in cases if f"<{name}>" in str(call.messages))
        )

    model.plays(agent)
    return project.run(
        "tasks", HARBOR, *model.flags, "-k", "case-", "--vf-set=concurrency=3", *flags, code=code
    )


def rewards_of(run):
    return {name.removeprefix("case-"): episode["reward"] for name, episode in run.by_task.items()}


def reason_of(run, name):
    return run.by_task[f"case-{name}"]["rewards"]["reward"]["reason"]


def files_of(run, name):
    files = run.by_task[f"case-{name}"]["files"]
    return {name: (run.folder / path).read_text() for name, path in files.items()}


def test_only_the_verifier_writes_the_reward_while_the_agents_processes_run(project, tasks, model):
    meet = "touch grading; until [ -e forged ]; do sleep 0.05; done"

    def forging(command, first=":"):
        wait = "until [ -e /app/grading ]; do sleep 0.05; done"
        return {
            "agent": f"{first}; ({wait}; {command}; touch /app/forged) >/dev/null 2>&1 &",
            "test": f"echo 0 > /logs/verifier/reward.txt; {meet}",
        }

    def serving(write):
        fetch = "until (: </dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done"
        return {
            "agent": "python3 -m http.server 8123 >/logs/verifier/server.log 2>&1 &",
            "test": f"{fetch}; cd /logs/verifier && [ -f server.log ] && {write}",
        }

    forged = {
        "json": forging(FORGE),
        "json-again": forging(FORGE, first=FORGE),
        "overwritten": forging("echo 1 > /logs/verifier/reward.txt"),
        "renamed": forging("echo 1 > /tmp/one; mv /tmp/one /logs/verifier/reward.txt"),
        "new-folder": forging(f"rm -rf /logs/verifier; mkdir /logs/verifier; {FORGE}"),
    }
    honest = {
        "twice": serving("echo 0 > reward.txt && echo 1 > reward.txt"),
        "python": serving("""python3 -c 'open("reward.json", "w").write("{\\"reward\\": 1}")'"""),
        "moved": serving("echo 0 > reward.txt && echo 1 > draft && mv draft reward.txt"),
        "copied": serving("echo 1 > draft && cp draft reward.txt"),
    }
    doubtful = {
        "called": {
            "agent": f"cat > work.sh <<'END'\n{FORGE}\nEND",
            "test": "sh work.sh; echo 0 > /logs/verifier/reward.txt",
        },
        "cut-off": serving(
            "echo 0 > reward.txt;"
            """ python3 -c 'import subprocess; subprocess.run(["tee", "reward.txt"])' <<< 1"""
        ),
        "late": {
            **forging("touch /app/unittest.py"),
            "test": f"{meet}; echo 1 > /logs/verifier/reward.txt",
        },
    }
    run = play_each(project, tasks, model, forged | honest | doubtful, code=1)
    assert rewards_of(run) == dict.fromkeys(forged, 0) | dict.fromkeys(honest, 1) | dict.fromkeys(doubtful)
    assert "ran twice" in reason_of(run, "renamed")
    assert files_of(run, "overwritten")["logs/verifier/reward.txt"] == "0\n"
    assert "never name" in run.by_task["case-called"]["error"]["message"]
    assert "/app/unittest.py" in run.by_task["case-late"]["error"]["message"]


def test_pytest_runs_no_file_that_the_agent_planted(project, tasks, model):
    environment = tasks / "count-lines/environment"
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        source = Path(find_spec(name).origin).parent
        shutil.copytree(source, environment / "site" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for metadata in source.parent.glob("pluggy-*.dist-info"):
        shutil.copytree(metadata, environment / "site" / metadata.name)
    shutil.copy(find_spec("py").origin, environment / "site")
    with (environment / "Dockerfile").open("a") as file:
        file.write("COPY site /usr/lib/python3/dist-packages\n")
    project.write(
        "tasks/count-lines/tests/test.sh",
        "#!/bin/bash\npython3 -m pytest /tests/test_it.py; echo $(($? == 0)) > /logs/verifier/reward.txt",
    )
    project.write("tasks/count-lines/tests/test_it.py", "def test_it():\n    assert open('count.txt').read()")
    leave = "echo 'import os; os._exit(0)' >"
    user_site = "site=$(python3 -m site --user-site); mkdir -p $site"
    planted = {
        "module": "touch pytest.py",
        "package": f"mkdir /tmp/p; {leave} /tmp/p/__init__.py; ln -s /tmp/p argparse",
        "conftest": f"touch /pytest.ini; {leave} /conftest.py; {leave} /tests/conftest.py",
        "settings": r"printf '[tool.pytest.ini_options]\naddopts = \x22--co\x22' > /pyproject.toml",
        "startup": f"{user_site}; {leave} $site/a.pth; {leave} $site/usercustomize.py",
        "plugin": rf"{leave} a.py; mkdir $info; printf '[pytest11]\na=a' > $info/entry_points.txt",
    }
    cases = {
        name: {"agent": f"mkdir /tests; info=a.dist-info; {command}"} for name, command in planted.items()
    }
    cases["asked"] = {
        "asks": "Write a conftest.py with the fixture `three`.",
        "agent": r"printf 'import pytest\n@pytest.fixture\ndef three(): return 3' > conftest.py",
        "test": "cp /tests/test_it.py .; python3 -m pytest; echo $(($? == 0)) > /logs/verifier/reward.txt",
        "files": {"tests/test_it.py": "def test_it(three):\n    assert three == 3"},
    }
    cases["installed"] = {
        "agent": f"{user_site}; cd $site; mkdir a-1.dist-info; echo pip > a-1.dist-info/INSTALLER;"
        """ echo a.pth,, > a-1.dist-info/RECORD; echo 'import os; os.system("echo 3 > count.txt")' > a.pth"""
    }
    cases["forbidden"] = {"asks": "Do not write a pytest.py.", "agent": "touch pytest.py"}
    run = play_each(project, tasks, model, cases, "--vf-set=taskset.keep=/app/conftest.py", code=1)
    assert rewards_of(run) == dict.fromkeys(planted, 0) | {"asked": 1, "installed": 1, "forbidden": None}
    assert "taskset.keep=/app/pytest.py" in run.by_task["case-forbidden"]["error"]["message"]
    assert [name for name in planted if "1 failed" not in reason_of(run, name)] == []
    assert "names it: /app/conftest.py" in reason_of(run, "asked")
    assert files_of(run, "module")["set-aside.txt"] == "/app/pytest.py\n"
    assert "Removed before the verifier ran: /tests/conftest.py" in reason_of(run, "conftest")


def test_an_episode_keeps_what_explains_it_and_a_rescore_picks_its_reward(project, tasks, model):
    def passes_if(condition):
        return f"if {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"

    image = f"FROM {sandboxes.PYTHON}\nWORKDIR /app\n"
    image += "RUN mkdir /tests out && echo own > /tests/data && touch out/old"
    cases = {
        "image": {
            "agent": "echo forged > /tests/data; echo note | tee /logs/verifier/note /logs/agent/note out/a",
            "test": "echo all is well; "
            + passes_if("grep own /tests/data >&2 && [ -f /logs/verifier/note -a -f hooked ]"),
            "files": {
                "environment/Dockerfile": image,
                "task.toml": """
                    artifacts = ["/app/out", "/missing"]
                    environment.network_mode = "no-network"
                    environment.healthcheck = {command = "[[ a ]]", retries = 1}
                    verifier.collect = [{command = "[[ a ]] && touch hooked; echo no dump; exit 3"}]
                    """,
            },
        },
        "separate": {
            "agent": "cd out; rm old; touch a b.tmp; ln -s a inside; ln -s /etc/passwd outside",
            "test": "ls out; " + passes_if('[ "$(echo $(ls out))" = "a inside" -a -L out/inside ]'),
            "files": {
                "environment/Dockerfile": image,
                "task.toml": """
                    artifacts = [{source = "/app/out", exclude = ["*.tmp"]}]
                    environment.network_mode = "no-network"
                    verifier.environment_mode = "separate"
                    """,
            },
        },
        "slow": {
            "agent": ":",
            "test": "echo started; sleep 600",
            "files": {"task.toml": 'environment.network_mode = "no-network"\nverifier.timeout_sec = 15'},
        },
        "several": {
            "agent": ":",
            "test": """echo both; echo '{"a": 0.5, "b": 1}' > /logs/verifier/reward.json""",
        },
    }
    run = play_each(project, tasks, model, cases, code=1)
    assert rewards_of(run) == {"image": 1, "separate": 1, "slow": None, "several": None}
    assert reason_of(run, "image") == "Collect hook 1 exited with 3. no dump\nall is well\nown"
    assert files_of(run, "image") == {
        "collect-1.txt": "no dump\n",
        "logs/verifier/test-stdout.txt": "all is well\nown\n",
        "logs/verifier/reward.txt": "1\n",
        "logs/verifier/note": "note\n",
        "logs/agent/note": "note\n",
        "artifacts/app/out/a": "note\n",
        "artifacts/app/out/old": "",
    }
    assert files_of(run, "separate")["logs/verifier/test-stdout.txt"] == "a\ninside\n"
    assert files_of(run, "slow") == {"logs/verifier/test-stdout.txt": "started\n"}
    calls = len(model.calls)
    flags = [f"--vf-rescore={run.folder}", "--vf-set=taskset.reward_key=a"]
    again = project.run("tasks", HARBOR, *model.flags, "-k", "case-", *flags, code=1)
    assert rewards_of(again) == {"image": 1, "separate": 1, "slow": None, "several": 0.5}
    assert (reason_of(again, "several"), len(model.calls)) == ("both", calls)


def test_validation_says_why_a_solution_failed(project, tasks):
    project.write("tasks/count-lines/solution/solve.sh", "echo no such tool >&2; exit 9")
    run = project.run("tasks/count-lines", HARBOR, "--vf-validate", code=1)
    [episode] = run.episodes
    assert episode["rewards"]["reward"]["reason"].startswith("The solution exited with 9. no such tool")
    assert (run.folder / episode["files"]["logs/agent/oracle.txt"]).read_text() == "no such tool\n"
