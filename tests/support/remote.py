"""What the tests of sandboxes on other machines share."""

import os
import signal

import psutil

from support.model_server import Reply
from support.project import wait_until

IN_A_SANDBOX = """
async def setup(self, runtime):
    await runtime.write("ready", "")
"""


def runs(command):
    return Reply(calls=[("bash", {"command": command})])


def kill_with_its_cleanup_process(process):
    """As when the whole machine goes away."""
    children = psutil.Process(process.pid).children()
    [cleanup] = [child for child in children if "pytest_vf_runtimes.cleanup" in child.cmdline()]
    cleanup.kill()
    os.kill(process.pid, signal.SIGKILL)
    process.wait()


def start_and_hold(project, model, *flags, count=2):
    """Gives a run of pytest whose episodes are all in the middle of a command."""
    project.echoes(count)
    model.script = lambda call: runs("sleep 600")
    process = project.start(*model.flags, "--vf-harness=bash", *flags)
    wait_until(lambda: len(model.calls) >= count or process.poll() is not None, 120)
    return process
