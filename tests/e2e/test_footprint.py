"""A suite with no eval in it must not notice the plugin."""

import re

import pytest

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
    project.write("conftest.py", WATCH)
    project.write("test_plain.py", "class TestIt:\n    def test_plain(self): pass")
    project.write("taskset.py", "raise SystemExit('a file of another project')")
    flags = ("-n", workers, "-p", "no:rerunfailures", "-p", "no:asyncio")

    def observe(*more):
        out = project.run(*flags, *more).out
        files = {path for path in project.path.rglob("*") if "__pycache__" not in path.parts}
        return re.sub(r"plugins: .*|=+ 1 passed.*", "", out), files

    assert observe("-p", "no:vf") == observe()
    assert not (project.path / "noticed").exists()
