"""Runs `python -m MODULE` in a fork of a process that has done the large imports already.

Those imports are most of the cost of a short run. `make test-all` sets VF_TEST_NO_FORKS, and so starts a
new interpreter for every run.
"""

import atexit
import gc
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

# Not the runtimes, whose module holds a token that must differ from run to run.
_MODULES = [
    *("pytest", "_pytest.junitxml", "pdb", "unittest", "execnet", "psutil", "yaml", "requests", "jsonschema"),
    *("numpy", "openai.resources", "anthropic.resources", "docker"),
    *("pytest_vf.plugin.collection", "pytest_vf.plugin.controller", "pytest_vf.run.evaluate"),
    *("pytest_vf.models.remote", "pytest_vf.interception.server", "pytest_vf.grading.check"),
]
_READ_AT_START = re.compile(r"(PYTHON|LC_|SSL_).*|LANG|TZ|TMPDIR|(OPENAI|ANTHROPIC)_LOG")
_IS_WANTED = sys.platform == "linux" and not os.environ.get("VF_TEST_NO_FORKS")


def _of_the_interpreter():
    found = {name: value for name, value in os.environ.items() if _READ_AT_START.fullmatch(name)}
    if "PYTEST_VF_HASH_SEED" in os.environ:  # under xdist, until the plugin is configured
        del found["PYTHONHASHSEED"]
    return found | {"PYTHONDONTWRITEBYTECODE": ""}


_USUAL = _of_the_interpreter()


def is_possible():
    """False if the test has set a variable that only a new interpreter would read."""
    return _IS_WANTED and _of_the_interpreter() == _USUAL


def run(module, arguments, folder, timeout, merge_output):
    server = _server()
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(scratch, "out"), Path(scratch, "out" if merge_output else "err")
        order = [module, arguments, str(folder), dict(os.environ), str(out), str(err)]
        print(json.dumps(order), file=server.stdin, flush=True)
        pid = int(server.stdout.readline())
        (limit := threading.Timer(timeout, os.kill, (pid, signal.SIGKILL))).start()
        try:
            code = int(server.stdout.readline())
        except BaseException:  # the test's own time is up
            os.kill(pid, signal.SIGKILL)
            server.stdout.readline()
            raise
        finally:
            limit.cancel()
        return subprocess.CompletedProcess(arguments, code, out.read_text(), err.read_text())


@cache
def _server():
    """It ends when its stdin closes."""
    env = os.environ | _USUAL | {"OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], env=env, text=True, **pipes)


def _serve():
    """Returns only in a fork, with what that is to run."""
    for name in _MODULES:
        with suppress(ImportError):
            import_module(name)
    for name in sys.modules.keys() & {"anyio", "pytest_vf", "pytest_vf.plugin", "platformdirs"}:
        sys.modules[name].__doc__ = "PYTEST_DONT_REWRITE"  # or pytest warns that a plugin is imported already
    gc.freeze()
    while line := sys.stdin.readline():
        if not (pid := os.fork()):
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    os._exit(0)


def _become(module, arguments, folder, env, out, err):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, (path, mode) in enumerate([(os.devnull, os.O_RDONLY), (out, writing), (err, writing)]):
        os.dup2(opened := os.open(path, mode), number)
        os.close(opened)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, folder)
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as ending:  # Python's own exit would also take all those modules apart
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code or 0)


if __name__ == "__main__":
    _become(*_serve())
