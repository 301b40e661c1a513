"""A container for each episode, from Apptainer, as clusters have it."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import pytest_vf as vf
from pytest_vf.extend import in_thread, make_once, notices, once
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, short_hash
from pytest_vf_runtimes.stdio import StdioRuntime

_LOCAL_SOURCES = ("docker-archive:", "docker-daemon:", "oci:", "oci-archive:")
"""The sources that Apptainer names without `://`."""
_PASSED_ON = ("APPTAINERENV_", "SINGULARITYENV_", "APPTAINER_BIND", "SINGULARITY_BIND", "APPTAINER_MOUNT")


class Apptainer(StdioRuntime):
    launcher = "apptainer"
    scratch = "/tmp/.vf"
    lacks = ("dockerfile", "user", "services")
    _image: Path
    _folder: Path | None = None

    async def prepare(self) -> vf.Platform:
        self._image = await once(_image_for, self.sandbox.image or DEFAULT_IMAGE)
        return await super().prepare()

    def host_env(self) -> Mapping[str, str]:
        # Even with --cleanenv, Apptainer passes on proxy settings, which may hold a password.
        return {
            name: value
            for name, value in super().host_env().items()
            if not name.startswith(_PASSED_ON) and "proxy" not in name.lower()
        }

    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        sandbox = self.sandbox
        cleanup.ensure_process()
        # On the host's disk, since Apptainer's own writable layer holds only 64 MB.
        self._folder = Path(tempfile.mkdtemp(prefix=cleanup.FOLDER_PREFIX))
        for name in ("work", "home"):
            (self._folder / name).mkdir()
        argv = ["apptainer", "--silent", "exec", "--containall", "--no-init", "--no-privs"]
        argv += ["--writable-tmpfs", "--no-mount=cwd,hostfs,bind-paths", "--pwd=/"]
        argv += [f"--workdir={self._folder}", f"--home={self._folder / 'home'}:/home/agent"]
        if not sandbox.workdir:
            argv.append(f"--bind={self._folder / 'work'}:{self.workdir}")
        if not sandbox.is_wired:
            argv += ["--net", "--network=none"]
        limits = {
            "cpus": sandbox.cpus,
            "memory": sandbox.memory_mb and f"{sandbox.memory_mb}M",
            "pids-limit": sandbox.max_processes,
        }
        argv += [f"--{name}={value}" for name, value in limits.items() if value]
        argv += [f"--bind={source}:{inside}:ro" for inside, source in mounts.items()]
        return [*argv, str(self._image)]

    async def stop(self) -> None:
        await super().stop()
        if self._folder:
            await in_thread(cleanup.remove_folder, self._folder)


def _image_for(name: str) -> Path:
    """Return the SIF file or the folder that `name` names, or else pull that image into the cache."""
    from platformdirs import user_cache_path

    def pull(draft: Path) -> None:
        notices.info("pulling %s", name)
        Apptainer.call("build", "--force", draft, source_of_image(name))

    Apptainer.call("--version")
    path = Path(name).expanduser()
    if path.exists() or name.endswith(".sif"):
        return path.resolve()
    return make_once(user_cache_path("pytest-vf") / "images" / f"{short_hash(name)}.sif", pull)


def source_of_image(name: str) -> str:
    """Return what Apptainer is to build from. A name that gives no source is in a Docker registry."""
    if "://" in name or name.startswith(_LOCAL_SOURCES):
        return name
    return f"docker://{name}"
