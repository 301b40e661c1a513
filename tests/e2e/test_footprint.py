"""A suite with no eval in it must not notice the plugin, and a run must keep no more than it needs."""

import gc
import re
import sys
import weakref

import pytest

from support.episodes import Echo, play
from support.project import wait_until

WATCH = """
import sys
sockets = []
sys.addaudithook(lambda event, args: event == "socket.__new__" and sockets.append(event))

def pytest_unconfigure():
    heavy = {"pydantic", "aiohttp", "openai", "mcp", "numpy", "docker", "psutil"} & set(sys.modules)
    if heavy or sockets:
        open("noticed", "a").write(repr([heavy, sockets]))
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_no_file_output_socket_or_heavy_import(project, workers):
    project.may_fork = False
    project.write("conftest.py", WATCH)
    project.write("test_plain.py", "class TestIt:\n    def test_plain(self): pass")
    project.write("taskset.py", "raise SystemExit('a file of another project')")
    project.write("pyproject.toml", '[tool.vf]\nrollouts = 2\n[tool.ruff]\nformat = "harbor"')
    flags = ("-n", workers, "-p", "no:rerunfailures", "-p", "no:asyncio")

    def observe(*more):
        out = project.run(*flags, *more).out
        files = {path for path in project.path.rglob("*") if "__pycache__" not in path.parts}
        return re.sub(r"plugins: .*|=+ 1 passed.*", "", out), files

    assert observe("-p", "no:vf") == observe()
    assert not (project.path / "noticed").exists()


UNUSED_BY_PLAIN_TASKS = {
    *("acp", "docker", "genai_prices", "httpx2", "jsonschema", "mcp", "msgpack", "numpy", "openai"),
    *("aiohttp.web", "pathspec", "pooch", "requests", "yaml"),
    *("pytest_vf.cli", "pytest_vf.interception.server", "pytest_vf.report.html", "pytest_vf.serve"),
}


def test_a_run_of_plain_tasks_loads_nothing_heavy_and_restores_the_collector(project, model):
    project.echoes(2)
    script = f"""
import gc, os, sys, pytest
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # other plugins import some of them
before = gc.get_threshold()
assert pytest.main({["-p", "pytest_vf.plugin", *model.flags]}) == 0
assert (gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()) == (before, 0, True)
print("loaded:", {UNUSED_BY_PLAIN_TASKS} & set(sys.modules))
"""
    assert "loaded: set()" in project.run(command=[sys.executable, "-c", script]).out


@pytest.mark.parametrize("flags", [[], ["--assert=plain"]])
def test_pytest_does_not_compile_our_modules_again(project, model, flags):
    project.may_fork = False
    # pytest does this for the packages of a plugin's wheel, and the tests have an editable install.
    project.write("as_a_wheel.py", "import pytest; pytest.register_assert_rewrite('pytest_vf')")
    project.echoes(1, task="@vf.metric\ndef loader(self): return type(vf.run.run.__loader__).__name__")
    run = project.run(*model.flags, "-p", "as_a_wheel", *flags)
    assert run.episodes[0]["metrics"] == {"loader": "SourceFileLoader"}


async def test_a_played_episode_is_freed_without_the_cycle_collector(model):
    gc.disable()
    try:
        trace = weakref.ref((await play(Echo(prompt="hi"), model)).traces[0])
        assert wait_until(lambda: trace() is None, 10)  # the reward's thread lets go just after it answers
    finally:
        gc.enable()
