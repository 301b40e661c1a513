"""Modal, E2B and Prime, through their real SDKs, against the servers in support/hosted."""

import asyncio
import base64
import json
import os
import random
import shutil
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import runtime_class
from pytest_vf_runtimes.remote import image_config, retrying
from pytest_vf_runtimes.remote.ownership import MARK
from support.hosted.client import KEY_VARIABLES, StandIns
from support.hosted.platform import KEY
from support.hosted.registry import LOGIN
from support.model_server import ModelServer
from support.project import REPO, blocks, wait_until
from support.remote import IN_A_SANDBOX, kill_with_its_cleanup_process, runs, start_and_hold

VMS = ["e2b", pytest.param("prime", marks=pytest.mark.large_install("prime"))]


@pytest.fixture(params=["modal", *VMS])
def name(request):
    return request.param


@pytest.fixture
def platform(name, project, stand_in):
    return stand_in(name)


def running(platform):
    return [box["id"] for box in platform()["boxes"] if box["running"]]


def test_codex_fixes_the_bugs_and_its_program_is_sent_once(project, platform, name):
    shutil.copytree(REPO / "environments/fix_bug", project.path / "fix_bug")
    run = project.run("fix_bug", "-m", f"{name} and codex")
    assert (run.cell["runtime"], run.cell["episodes"], run.cell["mean"]) == (name, 5, 1)
    state = platform()
    assert len(state["boxes"]) == 5 + (name == "prime")
    assert {box["labels"]["pytest-vf-run"] for box in state["boxes"]} == {run.folder.name}
    assert not any(box["running"] or box["network"] for box in state["boxes"])
    project.run("fix_bug", "-m", f"{name} and codex", "--vf-tasks=1")
    assert platform()["uploaded"] == state["uploaded"] + (name == "prime")


def test_a_tasks_settings_reach_the_platform_or_are_refused_by_name(project, platform, name, model):
    image = f"{platform.registry}/own:1"
    box = f"vf.Sandbox(image='{image}', cpus=2.5, memory_mb=2047, storage_mb=20480, network='open')"
    project.echoes(1, task=f"sandbox: vf.Sandbox = {box}{IN_A_SANDBOX}")
    project.run(*model.flags, "-m", name, f"--vf-set=runtimes.{name}.lifetime=600")
    [asked] = platform()["boxes"]
    assert [asked[key] for key in ("image", "network", "lifetime")] == [image, True, 600]
    resources = {"modal": [2.5, 2047, None], "e2b": [4, 2048, 20480], "prime": [3, 2047, 20480]}
    assert [asked.get(key) for key in ("cpus", "memory_mb", "storage_mb")] == resources[name]
    out = project.run(
        *model.flags, "-m", name, f"--vf-set=runtimes.{name}.max_processes=9", "-rs", code=None
    ).out
    assert f"the runtime {name} cannot give the task its max_processes" in out


@pytest.mark.parametrize("name", ["modal", "e2b"])
def test_a_dockerfile_adds_to_the_config_of_its_base(project, platform, name, model):
    lines = [f"ARG BASE={platform.registry}/app:1", "ARG WHO=agent", "FROM $BASE", "ARG WHO"]
    lines += ["USER root", 'ENV PATH="/first:$PATH" NEW=1', "USER $WHO", "CMD serve"]
    if name == "e2b":  # whose SDK reads the Dockerfile itself
        lines += ["RUN echo $WHO > made"]
    project.write("env/Dockerfile", "\n".join(lines))
    project.echoes(1, task="sandbox: vf.Sandbox = vf.Sandbox(dockerfile='env/Dockerfile')")
    model.plays(runs("pwd; id -u; echo $PATH $NEW $KEPT ${WHO:-unset}; cat made 2>/dev/null; true"), "0")
    project.run(*model.flags, "-m", f"{name} and bash")
    expected = ["/root", "1000", "/first:/opt/tools:/usr/bin:/bin", "1", "image", "unset"]
    assert model.calls[1].messages[-1]["content"].split() == expected + ["agent"] * (name == "e2b")


@asynccontextmanager
async def started(name, *programs, **settings):
    kind = runtime_class(name)

    async def install(platform):
        return programs

    async with kind(kind.Settings(**settings)).running(install) as runtime:
        yield runtime


async def test_the_config_of_an_image_holds(platform, name):
    async with started(name, image=f"{platform.registry}/app:1", env={"KEPT": "task"}) as runtime:
        result = await runtime.run('pwd; id -u; printf "%s\\n" "$PATH" "$HOME" "$MODE" "$KEPT"')
        expected = ["/root", "1000", "/opt/tools:/usr/bin:/bin", "/srv", "a b=$c", "task"]
        assert result.stdout.splitlines() == expected
        assert (runtime.image_workdir, runtime.image_entrypoint) == ("/root", ["/start"])


async def test_the_config_and_the_disk_hold_under_an_agents_program(platform, name, tmp_path):
    (program := tmp_path / "program").write_text("here")
    async with started(name, program, image=f"{platform.registry}/app:1", storage_mb=8192) as runtime:
        result = await runtime.run(f"pwd; id -u; echo $KEPT; cat {runtime.programs[program]}")
    assert result.stdout.split() == ["/root", "1000", "image", "here"]
    assert platform()["boxes"][-1].get("storage_mb") == (None if name == "modal" else 8192)


async def test_an_image_whose_config_is_unknown_is_refused_until_it_is_stated(platform, name, monkeypatch):
    monkeypatch.setattr("pytest_vf.threads._RETRY_PAUSES", ())
    image = f"{platform.registry}/absent:1"
    with pytest.raises(vf.Fault, match="cannot be read from its registry: 404") as caught:
        async with started(name, image=image):
            pass
    assert (caught.value.fatal, platform()["boxes"]) == (True, [])
    async with started(name, image=image, images={"*/absent:*": {"workdir": "/app"}}) as runtime:
        assert (await runtime.run("pwd")).stdout == "/app\n"


@pytest.mark.parametrize("name", ["e2b"])
def test_a_registry_gets_dockers_login_and_is_pulled_from_once(platform, tmp_path, monkeypatch):
    monkeypatch.setattr(image_config, "user_cache_path", lambda _: tmp_path)
    image = f"{platform.registry}/private:1"
    with pytest.raises(OSError, match="401"):
        image_config.read_config(image)
    login = {platform.registry: {"auth": base64.b64encode(":".join(LOGIN).encode()).decode()}}
    Path(os.environ["DOCKER_CONFIG"], "config.json").write_text(json.dumps({"auths": login}))
    assert image_config.read_config(image).user == "7"
    pulls = platform()["pulls"]
    assert (image_config.read_config(image).user, platform()["pulls"]) == ("7", pulls)


@pytest.mark.parametrize("name", ["e2b"])
@pytest.mark.parametrize(
    "line",
    [
        "COPY --exclude=answers . /app",
        "ADD *.tar /app",
        'SHELL ["conda", "run"]',
        "FROM scratch",
        "ENV A=${B%c}",
    ],
)
async def test_a_dockerfile_that_would_build_otherwise_is_refused(platform, tmp_path, monkeypatch, line):
    monkeypatch.setattr("pytest_vf.threads._RETRY_PAUSES", ())
    shutil.make_archive(tmp_path / "data", "tar", REPO / "environments/fix_bug")
    (tmp_path / "Dockerfile").write_text(f"FROM {platform.registry}/own:1\n{line}\n")
    with pytest.raises(vf.Fault, match=r"as Docker does|not supported") as caught:
        async with started("e2b", dockerfile=tmp_path / "Dockerfile"):
            pass
    assert (caught.value.fatal, platform()["boxes"]) == (True, [])


async def test_the_smallest_resources_are_rounded_up(platform, name):
    async with started(name, cpus=0.1, memory_mb=65):
        [asked] = platform()["boxes"]
    expected = {"modal": (0.125, 128), "e2b": (1, 128), "prime": (1, 65)}
    assert (asked["cpus"], asked["memory_mb"]) == expected[name]


@pytest.mark.parametrize("name", VMS)
async def test_a_limit_that_the_task_did_not_set_gives_no_score(platform, name):
    a_kill = "echo oom_kill 2 > /etc/vmstat"
    async with started(name) as runtime:
        assert platform()["boxes"][0]["memory_mb"] == 4096
        await runtime.confirm_alive()
        await runtime.run(a_kill)
        with pytest.raises(vf.Fault, match="Set memory_mb"):
            await runtime.confirm_alive()
    async with started(name, memory_mb=512) as runtime:
        await runtime.run(a_kill)
        await runtime.confirm_alive()


@pytest.mark.parametrize("name", VMS)
async def test_a_full_disk_gives_no_score(platform, name):
    async with started(name, image="own", images={"own": {"env": {"PATH": "/tmp:/usr/bin"}}}) as runtime:
        await runtime.write("/tmp/df", "#!/bin/sh\necho '/dev/vda 5242880 5242880 0 100% /'")
        await runtime.run("chmod +x /tmp/df")
        with pytest.raises(vf.Fault, match="storage_mb"):
            await runtime.confirm_alive()


@pytest.mark.parametrize("name", VMS)
async def test_a_lack_of_capacity_is_waited_out(platform, name, monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_PAUSE", 0.001)
    if name == "prime":
        monkeypatch.setattr("prime_sandboxes.sandbox._creation_timeout_seconds", lambda _: 0.5)
    platform(failures=[503] * 16, pending=4)  # more than three tries of the SDKs' own tries
    async with started(name) as runtime:
        assert (await runtime.run("echo up")).stdout == "up\n"
    assert len(platform()["boxes"]) == 1


async def test_dropped_connections_lose_and_repeat_nothing(platform, name):
    data = random.Random(0).randbytes(3 << 20)
    async with started(name) as runtime:
        platform(cuts={"output": 2, "input": 2})
        await runtime.write("data", data)
        assert await runtime.read("data") == data
    assert platform()["cuts"] == {"output": 0, "input": 0}


def test_a_quota_is_waited_for_and_a_failed_start_is_tried_again(project, platform, name, model):
    project.echoes(6, task=IN_A_SANDBOX)
    platform(quota=2, failures=[500, *[429] * 18])  # more than the SDKs try by themselves
    model.latency = 0.5
    run = project.run(*model.flags, "-m", name)
    assert (run.cell["mean"], run.cell["errors"], platform()["peak"], running(platform)) == (1, 0, 2, [])
    assert "at a quota or a rate limit" in run.out


def test_this_machines_size_does_not_limit_them_but_the_flag_does(project, platform, name, model):
    size = 4 * os.cpu_count() + 2
    project.echoes(size, task=IN_A_SANDBOX)

    async def once_all_have_asked(call):
        while model.peak < size:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return call.prompt

    model.script = once_all_have_asked
    project.run(*model.flags, "-m", name, f"--vf-concurrency={size}")
    platform(reset=True)
    project.run(*model.flags, "-m", name, "--vf-sandboxes=2")
    assert platform()["peak"] == 2


@pytest.mark.parametrize("moment", ["in a command", "in a model call", "in a reward that catches it"])
def test_a_lost_sandbox_is_an_error(project, platform, name, model, moment):
    reward = """
    @vf.reward
    async def careless(self, runtime):
        open("scoring", "w").close()
        try:
            return (await runtime.run("sleep 600")).exit_code == 0
        except Exception:
            return False
    """
    project.echoes(1, task=reward if "reward" in moment else "")

    def script(call):
        if moment == "in a model call":
            platform(end=running(platform)[0])
        return runs("sleep 600") if moment == "in a command" else "0"

    model.script = script
    process = project.start(*model.flags, "-m", f"{name} and bash")
    if moment != "in a model call":
        wait_until(lambda: model.calls and ("reward" not in moment or (project.path / "scoring").exists()))
        platform(end=running(platform)[0])
    run = project.finish(process)
    [episode] = run.episodes
    assert (run.code, episode["reward"], episode["rewards"], episode["error"]["kind"]) == (
        1,
        None,
        {},
        "runtime",
    )
    assert "was lost" in episode["error"]["message"]


@pytest.mark.parametrize(
    "ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=["kill", "interrupt", "term"]
)
def test_nothing_outlives_the_runner(project, platform, name, model, ending):
    process = start_and_hold(project, model, "-m", name)
    assert len(running(platform)) == 2
    process.send_signal(ending)
    process.wait(60)
    wait_until(lambda: not running(platform))


def test_doctor_lists_leftovers_and_clean_removes_ours_alone(project, platform, name, model):
    platform(stranger={"team": "other"})
    platform(stranger=MARK | {"pytest-vf-run": "elsewhere", "pytest-vf-runner": "0-1"})
    strangers, colleagues = running(platform)
    kill_with_its_cleanup_process(start_and_hold(project, model, "-m", name, count=3))
    left = running(platform)[2:]
    with ModelServer() as other:
        start_and_hold(project, other, "-m", name, count=1)
        [in_use] = running(platform)[5:]
        listing = project.vf("doctor", f"--set=runtime={name}")
        assert (listing.count(": left over"), strangers in listing) == (3, False)
        assert all(box in listing for box in left)
        assert project.vf("clean").count(f"{name}: removed") == 3
        assert running(platform) == [strangers, colleagues, in_use]
        project.vf("clean", "--all")
        assert running(platform) == [strangers]


def test_a_wrong_key_stops_the_run_and_is_not_shown(project, platform, name, model, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLES[name], wrong := f"not-the-{KEY}")
    project.echoes(3, task=IN_A_SANDBOX)
    run = project.run(*model.flags, "-m", name, "--vf-concurrency=1", code=1)
    assert (len(run.episodes), model.calls, wrong in run.out) == (1, [], False)
    assert f"FAIL  runtime {name}" in project.vf("doctor", f"--set=runtime={name}", code=1)
    monkeypatch.delenv(KEY_VARIABLES[name])
    assert "not cleaned" in project.vf("clean", f"--set=runtime={name}", code=1)


@pytest.mark.parametrize("name", ["e2b"])
def test_the_docs_settings_hold_and_an_agent_may_stop_every_python(project, platform, name, model):
    settings = "".join(blocks("docs/how-to/remote-sandboxes.md", "toml")[:2]).replace("modal", name)
    project.write("vf.toml", settings.replace("python:3.12-slim", f"{platform.registry}/own:1"))
    project.echoes(1)
    model.plays(runs("pkill -f python; pkill -9 python; env"), "0")
    assert project.run(*model.flags, "-m", f"{name} and bash", "--vf-config=vf.toml").cell["mean"] == 1
    assert (platform()["boxes"][0]["lifetime"], KEY in str(model.calls[1].body)) == (7200, False)


def test_a_missing_sdk_names_its_extra(project):
    project.echoes(1, task=IN_A_SANDBOX)
    project.write("conftest.py", "import sys; sys.modules['modal'] = None")
    assert "pip install '.[modal]'" in project.run("-m", "modal", code=4).out


@pytest.mark.large_install("prime")
def test_a_command_outlasts_every_default_timeout_of_the_sdks(project, model, monkeypatch):
    """The longest are five minutes. All three wait side by side."""
    other = os.environ.get("PRIME_PYTHON") or pytest.skip("PRIME_PYTHON names no Python with the extra prime")
    reward = """
    @vf.reward
    async def late(self, runtime):
        return (await runtime.run("sleep 310; echo late")).stdout == "late\\n"
    """
    project.echoes(1, task=reward)
    with StandIns() as servers:
        started = []
        for name, python in {"modal": sys.executable, "e2b": sys.executable, "prime": other}.items():
            servers.use(name, monkeypatch.setenv, python)
            started.append(
                project.start(command=[python, "-m", "pytest", *model.flags, "-m", name, "--vf-min-reward=1"])
            )
        assert [project.finish(process, 500).code for process in started] == [0, 0, 0]
