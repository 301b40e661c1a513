"""Modal, E2B and Prime, through their real SDKs, against the servers in support/hosted."""

import asyncio
import os
import shutil
import signal
import sys

import pytest

from pytest_vf_runtimes.remote.ownership import MARK
from support.hosted.client import KEY_VARIABLES, SDKS, StandIns
from support.hosted.platform import KEY
from support.model_server import ModelServer
from support.project import REPO, blocks, wait_until
from support.remote import IN_A_SANDBOX, kill_with_its_cleanup_process, runs, start_and_hold


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.large_install("prime")] * (name == "prime")) for name in SDKS
    ]
)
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
    box = "vf.Sandbox(image='own:1', cpus=2, memory_mb=2048, network='open')"
    project.echoes(1, task=f"sandbox: vf.Sandbox = {box}{IN_A_SANDBOX}")
    project.run(*model.flags, "-m", name, f"--vf-set=runtimes.{name}.lifetime=600")
    [asked] = platform()["boxes"]
    assert [asked[key] for key in ("image", "cpus", "memory_mb", "network", "lifetime")] == [
        "own:1",
        2,
        2048,
        True,
        600,
    ]
    out = project.run(
        *model.flags, "-m", name, f"--vf-set=runtimes.{name}.max_processes=9", "-rs", code=None
    ).out
    assert f"the runtime {name} cannot give the task its max_processes" in out


@pytest.mark.parametrize("name", ["modal", "e2b"])
def test_a_dockerfile_gives_its_folder_and_its_user(project, platform, name, model):
    project.write(
        "env/Dockerfile", "FROM own:1\nWORKDIR /app\nRUN echo built > /app/made\nUSER agent\nCMD serve\n"
    )
    project.echoes(1, task="sandbox: vf.Sandbox = vf.Sandbox(dockerfile='env/Dockerfile')")
    model.plays(runs("pwd; cat made; id -u"), "0")
    project.run(*model.flags, "-m", f"{name} and bash")
    assert model.calls[1].messages[-1]["content"].split() == ["/app", "built", "1000"]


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
    project.write("vf.toml", blocks("docs/how-to/remote-sandboxes.md", "toml")[0].replace("modal", name))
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
