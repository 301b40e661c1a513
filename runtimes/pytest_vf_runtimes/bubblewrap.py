"""Linux namespaces around the host's own programs, with no daemon and no image."""

import sys
from collections.abc import Mapping
from pathlib import Path

import pytest_vf as vf
from pytest_vf.extend import once
from pytest_vf_runtimes.stdio import StdioRuntime

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not all of /etc, which holds secrets.
_FILES_IN_ETC = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "os-release",
    "passwd",
    "group",
    "nsswitch.conf",
    "hosts",
)
_CERTIFICATES = ("ssl/certs", "pki/tls/certs", "pki/ca-trust")
_OWN_PYTHON = Path(sys.base_prefix).resolve()


class Bubblewrap(StdioRuntime):
    launcher = "bwrap"
    lacks = ("image", "dockerfile", "user", "cpus", "memory_mb", "max_processes", "services")
    python = str(_OWN_PYTHON / "bin" / f"python3.{sys.version_info.minor}")

    def diagnose(self) -> str:
        _, *options = self.command({})
        self.call(*options, "true")  # bwrap may be installed where namespaces are forbidden
        return super().diagnose()

    async def prepare(self) -> vf.Platform:
        await once(self.call, "--version")
        return await super().prepare()

    def host_env(self) -> Mapping[str, str]:
        return {name: value for name, value in super().host_env().items() if name == "PATH"}

    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        argv = ["bwrap", "--unshare-all", "--as-pid-1", "--new-session", "--cap-drop", "ALL", "--clearenv"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        argv += ["--dir", "/home/agent", "--chdir", "/"]
        shown = [*_SYSTEM, *(f"/etc/{name}" for name in (*_FILES_IN_ETC, *_CERTIFICATES))]
        shown += [str(_OWN_PYTHON / name) for name in ("bin", "lib", "lib64")]
        if self.sandbox.is_wired:
            argv.append("--share-net")
            shown.append("/etc/resolv.conf")
        for path in shown:
            argv += ["--ro-bind-try", path, path]
        # A project in /usr/src/app would be shown too, with its answers.
        if any(Path(path) in Path.cwd().parents for path in shown):
            argv += ["--tmpfs", str(Path.cwd())]
        for inside, source in mounts.items():
            argv += ["--ro-bind", str(source), inside]
        path = f"/usr/local/bin:/usr/bin:/bin:{_OWN_PYTHON / 'bin'}"
        return [*argv, "--setenv", "PATH", path, "--setenv", "HOME", "/home/agent", "--"]
