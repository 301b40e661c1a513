"""The diff of what an agent did in its runtime, which the setting `diff` asks for.

The working folder is read before the agent starts and again before grading, and the two copies are compared
on the host. So the image needs no git, and nothing is written in the sandbox. A diff is only evidence. If it
cannot be taken, its file says why, and the episode is scored as it would have been.
"""

import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO

from pytest_vf.episode.patches import LARGEST_TEXT, Snapshot, patch_between
from pytest_vf.errors import Fault, describe
from pytest_vf.records.episode import Episode
from pytest_vf.sandbox.process import Stream, drain
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.threads import in_thread
from pytest_vf.timing.clock import EPISODE_CLOCK, HOOK_CLOCK, TimeLimit, paused

DIFF = "diff.patch"
_SECONDS = 300
_MOST_BYTES = 1 << 30
_SYSTEM = ("bin", "dev", "lib", "lib32", "lib64", "logs", "proc", "run", "sbin", "sys", "usr", "var")
"""The folders that are not compared if the working folder is `/`."""
_HAS_TOOLS = 'for tool in find tar; do command -v $tool >/dev/null || echo "$tool"; done'
_CHECKSUMS = r"""sh -c '
sum=$(command -v cksum || echo md5sum)  # some builds of BusyBox have no cksum
for file; do printf "%s\0%s\0" "$file" "$(wc -c <"$file") $($sum <"$file")"; done' sh"""
_TAR_VARIABLES = {
    "TAR_OPTIONS": "--no-unquote",  # GNU tar would read a backslash in a name as an escape
    "COPYFILE_DISABLE": "1",  # macOS's would add a file for each file's attributes
}


@dataclass
class _Start:
    """A runtime as it was before the agent's work."""

    time: str = ""
    """By the runtime's own clock."""
    files: Snapshot | None = None
    problem: str = ""
    """Why there are no files."""


_starts: dict[Runtime, _Start | None] = {}
"""The runtimes whose diffs are wanted. The value is None once a diff has been kept."""


@contextmanager
def diffs_wanted(runtime: Runtime) -> Iterator[None]:
    """Outside this block, `start_diff` and `keep_diff` do nothing for a runtime."""
    _starts[runtime] = None
    try:
        yield
    finally:
        _forget(runtime)
        del _starts[runtime]


async def start_diff(runtime: Runtime) -> None:
    """Take the runtime's present state as the start of the next diff."""
    if runtime not in _starts:
        return
    _forget(runtime)
    start = _Start()
    problems: list[str] = []
    async with _as_evidence(problems):
        start.time = (await runtime.run("date +%s.%N")).stdout.strip()
        start.files = await _snapshot(runtime)
    start.problem = "".join(problems)
    _starts[runtime] = start


async def keep_diff(episode: Episode, runtime: Runtime, name: str = DIFF) -> None:
    """Attach what has changed since `start_diff`. A task that grades inside `run` calls this before that."""
    start = _starts.get(runtime)
    if start is None:
        return
    problems = [start.problem] if start.problem else []
    end = None
    written: list[str] = []
    try:
        if start.files:
            async with _as_evidence(problems):
                end = await _snapshot(runtime)
        async with _as_evidence(problems):
            written = await _written_since(runtime, start.time)
        with paused(HOOK_CLOCK), paused(EPISODE_CLOCK):
            patch = await in_thread(patch_between, start.files, end, runtime.workdir, written, problems)
        episode.attach(name, patch)
    finally:
        _forget(runtime)
        if end:
            end.close()


def _forget(runtime: Runtime) -> None:
    start = _starts[runtime]
    _starts[runtime] = None
    if start and start.files:
        start.files.close()


@asynccontextmanager
async def _as_evidence(problems: list[str]) -> AsyncIterator[None]:
    """Keep the block's time out of the episode's limits, and note its failure in place of raising it."""
    try:
        with paused(HOOK_CLOCK), paused(EPISODE_CLOCK):
            async with TimeLimit(_SECONDS):
                yield
    except TimeoutError:
        problems.append(f"Reading the files took over {_SECONDS} s.")
    except Fault as fault:
        problems.append(str(fault))
    except Exception as error:  # an agent can replace the tools, so their output may be anything
        problems.append(describe(error))


async def _snapshot(runtime: Runtime) -> Snapshot:
    """Read the working folder: small files and links whole, and large files as checksums."""
    if missing := (await runtime.run(_HAS_TOOLS)).stdout.split():
        raise Fault("runtime", f"The image lacks {' and '.join(missing)}.")
    skipped = ["-name .git"]
    if runtime.workdir == "/":
        folders = [*(f"/{name}" for name in _SYSTEM), *_our_folders(runtime)]
        skipped += [f"-path {shlex.quote(f'.{folder}')}" for folder in folders]
    find = f"find . \\( {' -o '.join(skipped)} \\) -prune -o"
    is_large = f"-size +{LARGEST_TEXT // 512}"
    snapshot = Snapshot()
    try:
        small = f"{find} \\( -type l -o -type f ! {is_large} \\) -exec tar cf - {{}} +"
        snapshot.errors += await _save_output(runtime, small, snapshot.archive)
        with TemporaryFile() as checksums:
            large = f"{find} -type f {is_large} -exec {_CHECKSUMS} {{}} +"
            snapshot.errors += await _save_output(runtime, large, checksums)
            await in_thread(snapshot.index, checksums)
    except BaseException:
        snapshot.close()
        raise
    return snapshot


async def _written_since(runtime: Runtime, time: str) -> list[str]:
    """List the files that have been written anywhere in a sandbox, which takes GNU find."""
    top = "/" if runtime.isolated else runtime.workdir
    skipped = " -o ".join(f"-path {shlex.quote(folder)}" for folder in _our_folders(runtime))
    newer = f"! -type d -newerct {shlex.quote(f'@{time}')}"
    if (await runtime.run(f"find / -prune {newer}")).exit_code:
        raise Fault("runtime", "Files that are not compared cannot be listed, since that needs GNU find.")
    result = await runtime.run(f"find {shlex.quote(top)} -xdev \\( {skipped} \\) -prune -o {newer} -print0")
    return result.stdout.split("\0")[:-1]


def _our_folders(runtime: Runtime) -> list[str]:
    return [runtime.scratch, *runtime.programs.values()]


async def _save_output(runtime: Runtime, command: str, file: IO[bytes]) -> list[str]:
    """Write a command's output into a file, and return the first lines of its errors."""
    process = await runtime.spawn(["sh", "-c", command], env=_TAR_VARIABLES)
    errors = bytearray()

    def keep(stream: Stream, data: bytes) -> None:
        if stream == "stdout":
            file.write(data)
        else:
            errors.extend(data[: 2000 - len(errors)])

    exit_code = await drain(process, keep, most_bytes=_MOST_BYTES)
    if exit_code is None:
        raise Fault("runtime", "The working folder's small files hold over 1 GiB.")
    lines = errors.decode(errors="replace").splitlines()
    if exit_code > 1:  # find gives 1 if it could not read some files
        raise Fault("runtime", f"Reading the files ended with exit code {exit_code}. {' '.join(lines)}")
    return lines
