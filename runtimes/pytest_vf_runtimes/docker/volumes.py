"""Copies an agent's program into a named volume, once, since the engine may not share our disk."""

from pathlib import Path, PurePosixPath

import pytest_vf as vf
from pytest_vf.extend import notices, once
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import PROGRAMS, short_hash
from pytest_vf_runtimes.docker import tar_streams
from pytest_vf_runtimes.docker.engine import (
    OWNER_LABEL,
    across_workers,
    api,
    count_container,
    faults,
    remove_container,
)

_MOUNT = PurePosixPath(PROGRAMS)
_COMPLETE = _MOUNT / ".complete"
_filled: dict[Path, str] = {}


async def holding(program: Path, image: str) -> str:
    """Return the name of a volume that holds this program.

    Files can be copied only into a container, so this needs an image. Any will do.
    """
    cleanup.ensure_process()
    if program not in _filled:  # an image that fails must not be tried for the episodes of another
        _filled[program] = await once(_fill, program, image)
    return _filled[program]


def _fill(program: Path, image: str) -> str:
    entries = list(vf.Entry.of_host(program, _MOUNT / program.name))
    files = [(entry.path, entry.data.stat()) for entry in entries if isinstance(entry.data, Path)]
    identity = repr([(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files])
    volume = f"vf-program-{short_hash(identity)}"
    with faults(f"Cannot copy {program.name} to the engine", fatal=True), across_workers(volume):
        api().create_volume(volume, labels={"pytest-vf.program": program.name})
        mounts = api().create_host_config(binds=[f"{volume}:{_MOUNT}"], network_mode="none")
        count_container(made=True)
        holder = api().create_container(
            image, ["true"], host_config=mounts, labels={OWNER_LABEL: cleanup.OWNER}
        )
        try:
            tar_streams.get(holder["Id"], _COMPLETE)
        except FileNotFoundError:
            notices.info("copying %s to the engine", program.name)
            # With new times, Python would find all its bytecode stale, and compile it again at every start.
            tar_streams.put(holder["Id"], [*entries, vf.Entry(_COMPLETE, b"")], (0, 0), dated=True)
        finally:
            remove_container(holder["Id"])
            count_container(made=False)
    return volume
