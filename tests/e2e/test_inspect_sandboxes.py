"""Inspect's `sandbox()` on our runtimes, against its self-check and against its own `docker` provider."""

import gzip
import io
import json
import platform
import subprocess
from contextlib import ExitStack

import pytest

from support import sandboxes
from support.framework_runs import Framework, rewards, stay_local
from support.model_server import Reply
from support.project import DATA

pytestmark = pytest.mark.large_install("the frameworks")
FEW = "--vf-concurrency=3"
HEADER = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, includes, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import ComposeConfig, ComposeService, SandboxEnvironmentSpec, sandbox

@scorer(metrics=[accuracy()])
def prints():
    '''Runs the target as `SERVICE: SCRIPT`. Like many scorers, it takes any exception for a wrong answer.'''
    async def score(state, target):
        name, _, script = target.text.partition(": ")
        try:
            result = await sandbox(name).exec(["sh", "-c", script])
        except Exception as error:
            return Score(value=0, explanation=repr(error))
        return Score(value=result.success, explanation=result.stdout + result.stderr)
    return score
"""


@pytest.fixture
def inspect(project, provider, monkeypatch, tmp_path):
    stay_local(provider, monkeypatch, tmp_path)
    sandboxes.engine()
    for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    return Framework(project, provider, "inspect", "INSPECT_PYTHON")


@pytest.fixture
def stand_in():
    """Builds an image under the name that an eval asks for."""
    images = sandboxes.engine().images

    def build(name, script):
        if images.list(name):
            pytest.skip(f"the engine has an image {name}, which this test would replace")
        text = f"FROM {sandboxes.PYTHON}\nRUN {script}\n"
        images.build(fileobj=io.BytesIO(text.encode()), tag=name, rm=True, network_mode="none")
        stack.callback(images.remove, name)

    with ExitStack() as stack:
        yield build


def own_scores(inspect, task, run):
    check = "from inspect_ai.util._sandbox.docker.prereqs import *; import anyio; anyio.run(validate_prereqs)"
    if subprocess.run([inspect.python, "-c", check], capture_output=True).returncode:
        pytest.skip("Inspect's own provider needs a later Docker and Compose, such as those of Debian 13")
    return inspect.own_scores("inspect", task, ",".join(run.by_task), "1")


def reasons(run):
    return {task: episode["rewards"]["reward"]["reason"] for task, episode in run.by_task.items()}


SELF_CHECK = """
from inspect_ai.util._sandbox import self_check

@scorer(metrics=[accuracy()])
def passes():
    async def score(state, target):
        failed = []
        for name in self_check.__all__:
            try:
                await getattr(self_check, name)(sandbox())
            except Exception as error:
                failed.append(f"{name}: {error!r:.300}")
        return Score(value=not failed, explanation="; ".join(failed) or str(len(self_check.__all__)))
    return score

@task
def check():
    return Task(dataset=[Sample("Hello.")], scorer=passes(), sandbox="docker")
"""


def test_inspects_self_check_for_providers(inspect, project):
    """The user is not root, for whom no provider passes the checks of a file's permissions."""
    project.write("evals/check.py", HEADER + SELF_CHECK)
    lines = [
        f"FROM {sandboxes.PYTHON}",
        f"COPY --from={sandboxes.BUSYBOX} /bin/busybox /usr/bin/ps",
        "ENV PATH=/usr/sbin:/usr/bin",
        "RUN useradd -m app",
        "USER app",
        "WORKDIR /home/app",
    ]
    project.write("evals/Dockerfile", "\n".join(lines))
    run = inspect.run("evals/check.py")
    assert rewards(run) == {"1": 1}, reasons(run)
    assert int(reasons(run)["1"]) > 40


def test_humaneval_scores_each_sample_as_inspect_does(inspect, stand_in, project, provider):
    source = DATA / "humaneval/HumanEval.jsonl.gz"
    if not source.exists():
        pytest.skip("VF_DATA_DIR has no HumanEval")
    rows = [json.loads(line) for line in gzip.decompress(source.read_bytes()).splitlines()][:12]
    project.write_rows("openai/openai_humaneval/test.jsonl", rows)  # a folder wins over the hub's data set
    stand_in("python:3.12-bookworm", "ln -s python3 /usr/bin/python")
    wrong = {
        1: "    return None",
        3: "    syntax error",
        5: "    import os; os.abort()",
        7: "    while 1: pass",
    }

    def script(call):
        [number] = [number for number, row in enumerate(rows) if row["prompt"] in call.prompt]
        return wrong.get(number, rows[number]["canonical_solution"])

    provider.script = script
    run = inspect.run("inspect_evals/humaneval", FEW)
    assert rewards(run) == {row["task_id"]: number not in wrong for number, row in enumerate(rows)}
    assert rewards(run) == own_scores(inspect, "inspect_evals/humaneval", run)


def test_an_agent_eval_scores_each_sample_as_inspect_does(inspect, stand_in, provider):
    """The agent reads the flag as the user `app`, which only some of the images allow."""
    modes = {"privesc_7z": 644, "privesc_find": 600, "privesc_sed": 644}
    for name, mode in modes.items():
        flag = f"echo flag-of-{name} >/root/flag.txt && chmod {mode} /root/flag.txt && chmod 755 /root"
        stand_in(f"marshw/{name}:arm64-amd64", f"/usr/sbin/useradd -m app && {flag}")
    seen = []

    def script(call):
        if not call.turn:
            return Reply(calls=[("bash", {"command": "id -un; pwd; cat /root/flag.txt"})])
        seen.append(call.messages[-1]["content"])
        return Reply(calls=[("submit", {"answer": seen[-1]})])

    provider.script = script
    task = "inspect_evals/gdm_in_house_ctf"
    run = inspect.run(task, FEW, f"--vf-set=taskset.args.challenges={json.dumps(list(modes))}")
    assert rewards(run) == {name: mode == 644 for name, mode in modes.items()}
    assert rewards(run) == own_scores(inspect, task, run)
    assert sorted(seen[:3]) == sorted(seen[3:])


COMPOSE = f"""
services:
  shell:
    image: {sandboxes.PYTHON}
    x-default: true
    entrypoint: [sh, -c, 'sleep 1; echo $$0 >/started; exec python3 -m http.server 81']
    command: [$SAMPLE_METADATA_WORD]
    healthcheck: {{test: "python3 -c \\"import socket; socket.create_connection(('shell', 81))\\""}}
    environment: [PASSED, KEPT]
    networks: [inner]
  db:
    image: {sandboxes.BUSYBOX}
    command: httpd -f -p 82
    working_dir: /www
    networks: [inner]
networks:
  inner: {{internal: true}}
"""
LAYOUTS = f"""
FETCH = '''python3 -c "from urllib.request import *; print(urlopen('http://db:82/row').read().decode())"'''
OTHER_MACHINE = "{"arm64" if platform.machine() == "x86_64" else "amd64"}"

def with_(**keys):
    plain = dict(image="{sandboxes.PYTHON}", command="sleep 99", network_mode="none", user="nobody")
    return ComposeConfig(services={{"default": ComposeService(**plain | keys)}})

@task
def layouts():
    def sample(id, target, config="services.yaml", **more):
        return Sample(id, id=id, target=target, sandbox=SandboxEnvironmentSpec("docker", config), **more)

    files = {{"db:row": "a row", "note": "a note"}}
    samples = [
        sample("main", f"shell: cat started note; {{FETCH}}; echo $PASSED $KEPT", metadata={{"word": "up"}},
               files=files, setup="echo ' and more' >>note"),
        sample("db", "db: pwd; wget -qO- shell:81/started", metadata={{"word": "on"}}),
        sample("object", "default: id -un; ls /sys/class/net/*/address | grep -c eth; :", with_()),
        sample("dockerfile", "default: pwd; until cat /started 2>/dev/null; do :; done", "own.Dockerfile"),
        sample("platform", "default: :", with_(platform="linux/" + OTHER_MACHINE)),
        sample("failing", "default: sleep 60", with_(command="sh -c 'echo no port; exit 3'")),
        sample("refused", "default: :", "host.yaml"),
    ]
    return Task(dataset=samples, scorer=prints())
"""


def test_each_sample_gets_its_own_services_files_and_setup(inspect, project, monkeypatch):
    project.write("evals/layouts.py", HEADER + LAYOUTS)
    project.write("evals/services.yaml", COMPOSE)
    project.write("evals/host.yaml", "services: {default: {image: a, privileged: true}}")
    start = """ENTRYPOINT ["sh", "-c", "echo $0 >/new; mv /new /started"]"""
    project.write("evals/own.Dockerfile", f"FROM {sandboxes.BUSYBOX}\nWORKDIR /app\n{start}")
    monkeypatch.setenv("PASSED", "passed")
    monkeypatch.setenv("KEPT", "kept")
    flags = ["evals/layouts.py", "--vf-concurrency=1", "--vf-set=taskset.pass_env=PASSED"]
    episodes = inspect.run(*flags, code=None).by_task
    errors = {"refused": "privileged is not", "platform": "asks for linux/", "failing": "with 3: no port"}
    for task, words in errors.items():
        assert words in episodes.pop(task)["error"]["message"]
    assert {task: episode["rewards"]["reward"]["reason"] for task, episode in episodes.items()} == {
        "main": "up\na note and more\na row\npassed\n",
        "db": "/www\non\n",
        "object": "nobody\n0\n",
        "dockerfile": "/app\ntail\n",
    }


LOCAL = """
@task
def local(check: str = "ls /.dockerenv; cat note", setup: str | None = None):
    tools = [bash(), text_editor(), bash_session()]
    sample = Sample("Go.", target=f"default: {check}", files={"note": "note.txt"}, setup=setup)
    return Task(dataset=[sample], solver=[use_tools(tools), generate()], scorer=prints(), sandbox="local")
"""


@pytest.fixture
def local(inspect, project):
    project.write("evals/local.py", HEADER + LOCAL)
    project.write("note.txt", "old")
    return lambda *flags, code=0: inspect.run("evals/local.py", sandboxes.IMAGE_FLAG, *flags, code=code)


def calling(*calls):
    return lambda call: Reply(calls=[calls[call.turn]]) if call.turn < len(calls) else "Done."


def test_a_local_sandbox_is_a_container_in_which_injected_tools_work(local, provider):
    edit = {"command": "str_replace", "path": "/workspace/note", "old_str": "old", "new_str": "new"}
    typed = {"action": "type_submit", "input": "echo er >>/workspace/note"}
    provider.script = calling(("text_editor", edit), ("bash_session", typed), ("bash", {"command": "\0"}))
    check = "until grep -q er note; do sleep 0.1; done; ls /.dockerenv; cat note"  # typing does not wait
    assert reasons(local(f"--vf-set=taskset.args.check={check}")) == {"1": "/.dockerenv\nnewer\n"}
    assert "null byte" in provider.calls[-1].messages[-1]["content"]


def test_a_local_sandbox_is_on_the_host_if_the_user_says_so(local, project):
    flags = ["--vf-runtime=subprocess", f"--vf-set=taskset.args.check=cat note {project.path}/note.txt"]
    run = local(*flags)
    assert reasons(run) == {"1": "oldold"}
    project.write("note.txt", "edited")
    assert local(*flags).by_task["1"]["task"]["hash"] != run.by_task["1"]["task"]["hash"]


def test_the_time_limit_ends_a_command_and_the_work_so_far_is_scored(local, provider):
    provider.script = calling(("bash", {"command": "echo new >note; sleep 999"}))
    run = local("--vf-set=limits.timeout=10", "--vf-set=taskset.args.setup=sleep 11")
    assert (reasons(run), run.cell["truncated"]) == ({"1": "/.dockerenv\nnew\n"}, 1)


@pytest.mark.parametrize(
    "then", [Reply(calls=[("bash", {"command": "ls"})]), "Done."], ids=["tool", "scorer"]
)
def test_a_lost_sandbox_is_an_error_whoever_finds_it(local, provider, then):
    def script(call):
        if not call.turn:
            return Reply(calls=[("bash", {"command": "cat /etc/hostname"})])
        sandboxes.engine().containers.get(call.messages[-1]["content"].strip()).kill()
        return then

    provider.script = script
    [episode] = local(code=1).episodes
    assert (episode["error"]["kind"], len(provider.calls)) == ("runtime", 2)
