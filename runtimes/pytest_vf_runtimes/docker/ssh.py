"""Reaches an engine at ssh://, through the user's own `ssh` and its settings.

The SDK opens a session for each connection, and a server allows ten. A forwarded socket has no such limit.
"""

import atexit
import shutil
import subprocess
import tempfile
from urllib.parse import urlsplit

_SSH = (
    "ssh",
    "-T",
    "-oBatchMode=yes",
    "-oControlPath=none",
    "-oConnectTimeout=30",
    "-oServerAliveInterval=30",
)
_ASK_FOR_THE_SOCKET = "docker context inspect --format '{{.Endpoints.docker.Host}}' || true"
_tunnels: list["subprocess.Popen[str]"] = []


def forwarded(address: str) -> str:
    """Return a local address for an engine. It lasts as long as this process, whose end stops `ssh`."""
    url = urlsplit(address)
    target = []
    if url.username:
        target += ["-l", url.username]
    if url.port:
        target += ["-p", str(url.port)]
    target += ["--", url.hostname or ""]
    remote = url.path.rstrip("/") or _socket_of(target)
    folder = tempfile.mkdtemp(prefix="vf-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    forward = ["-oExitOnForwardFailure=yes", "-L", f"{folder}/docker.sock:{remote}"]
    with tempfile.TemporaryFile("w+") as errors:
        tunnel = subprocess.Popen(
            [*_SSH, *forward, *target, "echo vf-ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,  # after Ctrl-C, the containers are still to be removed
        )
        if "vf-ready\n" not in (tunnel.stdout or ()):
            tunnel.communicate()
            errors.seek(0)
            raise ConnectionError(errors.read().strip())
    _tunnels.append(tunnel)
    return f"unix://{folder}/docker.sock"


def _socket_of(target: list[str]) -> str:
    """Return the path of the engine's socket on the other machine."""
    command = [*_SSH, *target, _ASK_FOR_THE_SOCKET]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise ConnectionError(done.stderr.strip())
    _, is_named, path = done.stdout.strip().rpartition("unix://")
    return path if is_named else "/var/run/docker.sock"
