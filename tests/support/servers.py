"""Servers that are programs."""

import socket
import subprocess
import sys
from contextlib import contextmanager

from support.project import wait_until


@contextmanager
def listening(*command, **options):
    """Starts the command with a free port as its last word, and gives its origin and its process."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, str(port)], **options) as process:
        try:
            wait_until(is_up, 240)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()


@contextmanager
def served(project, *arguments):
    with listening(
        sys.executable, "-m", "pytest_vf", "serve", *arguments, "--port", cwd=project.path
    ) as started:
        yield started
