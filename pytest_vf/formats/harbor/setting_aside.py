"""Surveys a sandbox, moves planted files out of a verifier's way, and brings them back."""

import base64
import os
from pathlib import PurePosixPath as Path
from secrets import token_hex

from pytest_vf.formats.harbor import planted
from pytest_vf.formats.harbor.planted import Survey
from pytest_vf.formats.harbor.task_commands import as_root, raw_output
from pytest_vf.sandbox.entries import Entry
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.threads import in_thread

TESTS = Path("/tests")


def _any_named(*patterns: str) -> str:
    return r"\( " + " -o ".join(f"-name '{pattern}'" for pattern in patterns) + r" \)"


# Contents go to stderr, where they cannot mix with the names that `find` prints.
_SHOW = r"""for file; do [ -f "$file" ] && printf "%s\0" "$file" && base64 <"$file"; printf "\0\0\n"; done"""
_READ = _any_named(*planted.PYTEST_FILES, *planted.SHARED_FILES, "*.pth", "entry_points.txt", "*customize.py")
_LISTED = _any_named("*.py", "*.pyc", "*.so", "INSTALLER", *planted.SITES)
_SKIPPED = _any_named(".git", ".cache", "node_modules", "__pycache__")
_SURVEY = rf"""
command -v find >/dev/null && command -v base64 >/dev/null || {{ echo it has no find or base64 >&2; exit 1; }}
printf '%s\0' "$(pwd -P)" "$PYTHONPATH"
if [ -e /tests ] || [ -L /tests ]; then printf '/tests\0'; fi
find / \( -path /proc -o -path /sys -o -path /dev -o -path /opt/vf -o -path /tests -o -path '/.vf*' \
        -o -path /usr/share -o -path /usr/include -o -type d {_SKIPPED} \
        -o -type d \( -path '*/site-packages/*/*' -o -path '*/dist-packages/*/*' \) \) -prune \
    -o {_READ} -print0 -size -2048 -exec sh -c '{_SHOW} >&3' sh {{}} + \
    -o {_LISTED} -print0 \
    -o -type l -print0 -print0 3>&2 2>/dev/null
exit 0
"""
_RECORDS = f"""
{_SHOW} >&2
cat /var/lib/dpkg/info/*.list 2>/dev/null | grep -F -e /dist-packages/ -e customize.py
exit 0
"""
_MOVE = 'mkdir -p "$1"; folder=$1; shift; n=0; for path; do n=$((n+1)); mv "$path" "$folder/$n"; done; :'
_MOVE_BACK = 'folder=$1; shift; n=0; for path; do n=$((n+1)); mv -f "$folder/$n" "$path"; done; :'


class Guard:
    """Knows which files of a sandbox are the task's own, and sets aside those that an agent planted."""

    def __init__(self, runtime: Runtime, trusted: Survey) -> None:
        self._runtime = runtime
        self._trusted = trusted
        self._folder = f"/.vf-aside-{token_hex(4)}"
        self._moved: list[str] = []

    async def trust_changes_since(self, earlier: Survey) -> None:
        """Take what has changed since a survey for the task's own, such as the files of a new step."""
        now = await survey(self._runtime)
        self._trusted.files |= now.changes_since(earlier)

    async def find(self, now: Survey, script: str) -> dict[Path, bytes | None]:
        """Return the planted files, apart from those that an installer brought."""
        found = await in_thread(planted.planted, self._trusted, now, script)
        paths = set(found)
        if any(part in planted.SITES or "customize" in part for path in paths for part in path.parts):
            paths -= await self._installed(now)
        return {path: found[path] for path in sorted(paths)}

    async def set_aside(self, files: dict[Path, bytes | None]) -> None:
        """Move these files away, and put the given content in the place of each that has one."""
        self._moved = list(map(str, files))
        if files:
            await as_root(self._runtime, _MOVE, self._folder, *self._moved)
        if originals := [Entry(path, data) for path, data in files.items() if data is not None]:
            await self._runtime.as_user("0").put(originals)

    async def bring_back(self) -> None:
        if self._moved:
            await as_root(self._runtime, _MOVE_BACK, self._folder, *self._moved)
        self._moved = []

    async def _installed(self, now: Survey) -> set[Path]:
        """Return the files that pip, uv, conda or apt installed for the agent."""
        new = now.files.keys() - self._trusted.files.keys()
        packages = [path.parent for path in new if path.name == "INSTALLER"]
        names = ("INSTALLER", "RECORD", "direct_url.json")
        wanted = [str(package / name) for package in packages for name in names]
        by_apt, shown = await raw_output(self._runtime, _RECORDS, wanted)
        contents = _contents(shown)
        installed = new & {Path(os.fsdecode(line)) for line in by_apt.splitlines()}
        return installed.union(*(planted.installed_by(package, contents) for package in packages))


async def survey(runtime: Runtime) -> Survey:
    return await in_thread(_parsed, *await raw_output(runtime, _SURVEY))


def _parsed(listing: bytes, shown: bytes) -> Survey:
    workdir, python_path, *names = os.fsdecode(listing).split("\0")[:-1]
    files: dict[Path, bytes | None] = {}
    links = set()
    for path in map(Path, names):
        if path in files:  # a link is listed twice
            links.add(path)
        files[path] = None
    folders = [Path(workdir, folder) for folder in python_path.split(":")]
    return Survey(Path(workdir), folders, files | _contents(shown), links)


def _contents(shown: bytes) -> dict[Path, bytes | None]:
    parts = (record.partition(b"\0") for record in shown.split(b"\0\0\n") if record)
    return {Path(os.fsdecode(name)): base64.b64decode(data) for name, _, data in parts}
