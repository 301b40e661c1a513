"""Decides which of an agent's files a verifier's Python or pytest would run without being asked to.

It compares two surveys of the sandbox, from before the agent and from after it. A file is planted if it
is new or changed, is of one of these kinds, and lies where the verifier would meet it:

- A module with the name of one in the standard library, in pytest or in the image, such as `/app/pytest.py`.
- `conftest.py`, and pytest's settings in any of the files that can hold them.
- What Python runs as it starts: `sitecustomize`, `usercustomize`, and a `.pth` file with code.
- The entry points of a pytest plugin.
"""

import posixpath
import re
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath as Path

PYTEST_FILES = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml")
SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
"""The files in which pytest has a section, beside those of other tools."""
SITES = ("site-packages", "dist-packages")
_STARTUP = ("sitecustomize", "usercustomize")
# A verifier often installs pytest itself. The last line has what Python tries to import and can do without.
_IMPORTED = {
    *sys.stdlib_module_names,
    *("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "exceptiongroup", "tomli"),
    *("typing_extensions", "attr", "colorama", "ctrf", "pip", "argcomplete"),
    *("org", "apport_python_hook"),
}
_MODULE = re.compile(r"(\w+)(\.py|\.pyc|(\.[\w-]+)?\.so)")
_TEST = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py")
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python[\d.]+(/|$)")
_WORD = re.compile(r"[\w./-]+")
# A section ends only at what pytest takes for a heading: an indented or unclosed one is part of a value.
_PYTEST_SECTION = re.compile(
    r"^\[(tool[.:])?pytest[].].*\n?((?!\[[^#;\n]+\][ \t\r]*([#;].*)?$).+\n?|\n)*", re.MULTILINE
)


@dataclass
class Survey:
    """The files of a sandbox that can matter to Python or pytest."""

    workdir: Path
    python_path: list[Path]
    files: dict[Path, bytes | None]
    """The content is known of those that are run or read unasked."""
    links: set[Path]

    def changes_since(self, earlier: "Survey") -> dict[Path, bytes | None]:
        """Return the files that are new, or whose known content differs."""
        return {path: data for path, data in self.files.items() if earlier.files.get(path, False) != data}


def planted(before: Survey, after: Survey, script: str) -> dict[Path, bytes | None]:
    """Return each planted file with what the verifier is to find there instead. `script` is its test.sh."""
    changed = after.changes_since(before)
    if not changed:
        return {}
    tested = _tested_folders(before, script)
    searched = {folder for folder in tested if folder / "__init__.py" not in before.files}
    searched |= {before.workdir, *before.python_path}
    searched |= {path for path in after.files if path.name in SITES}
    at_startup = searched | set(_added_by_pth_files(after))
    installed = (_module_at(path, before) for path in before.files)
    taken = _IMPORTED | {module.name for module in installed if module and module.parent.name in SITES}

    found: dict[Path, bytes | None] = {}
    for path in changed:
        old = before.files.get(path)
        new = after.files[path]
        module = _module_at(path, after)
        if path.name in SHARED_FILES:
            if path.parent in tested and _pytest_settings(path, new) != _pytest_settings(path, old or b""):
                found[path] = _with_old_settings(path, old, new)
            continue
        if path.name in PYTEST_FILES:
            is_planted = path.parent in tested
        elif path.suffix == ".pth":
            is_planted = path.parent.name in SITES and _may_hold(rb"(^|[\r\n]|\xbf)import[ \t]", new)
        elif path.name == "entry_points.txt":
            is_planted = path.parent.parent in at_startup and _may_hold(b"pytest11", new)
        elif path in after.links and path.name.lower().endswith("-info"):
            is_planted = path.parent in at_startup
        elif module and module.name in _STARTUP:
            is_planted = module.parent in at_startup or bool(_STANDARD_LIBRARY.search(str(path)))
        else:
            is_planted = module is not None and module.parent in searched and module.name in taken
        if is_planted:
            found[path] = old
    return found


def is_named(path: Path, workdir: Path, texts: Iterable[str]) -> bool:
    """Whether one of these texts names this file: by its path, or by the end of one in `workdir`."""
    names = [path, path.parent] if path.name == "__init__.py" else [path]
    for word in (word for text in texts for word in _words(text)):
        if "/" not in word and "." not in word:  # "pytest" names a tool, and "json" a format
            continue
        ending = "/" + posixpath.normpath(word).lstrip("/")
        if word.startswith("/"):
            if Path(ending) in names:
                return True
        elif workdir in path.parents and any(str(name).endswith(ending) for name in names):
            return True
    return False


def _words(text: str) -> set[str]:
    return {word.rstrip(".") for word in _WORD.findall(text)}


def _tested_folders(image: Survey, script: str) -> set[Path]:
    """Return the folders in which a verifier may run Python or find tests, and all above them.

    Any other folder is the agent's own, such as a project that it has cloned.
    """
    words = _words(script)
    starts = {image.workdir, *(Path(word) for word in words if word.startswith("/"))}
    named = {Path(posixpath.normpath(start / word)) for start in starts for word in words}
    tests = (path for path in image.files if _TEST.fullmatch(path.name))
    own = {path.parent for path in tests if not _STANDARD_LIBRARY.search(str(path))}
    return {folder for path in starts | named | own for folder in (path, *path.parents)}


def _added_by_pth_files(survey: Survey) -> Iterator[Path]:
    for path, data in survey.files.items():
        if path.suffix == ".pth" and data:
            for line in data.decode(errors="replace").splitlines():
                yield Path(posixpath.normpath(path.parent / line.strip()))


def _module_at(path: Path, survey: Survey) -> Path | None:
    """Return the module that a file makes, as its folder and its name. A link may lead to a package."""
    found = _MODULE.fullmatch(path.name)
    if not found:
        return path if path in survey.links else None
    return path.parent if found[1] == "__init__" else path.with_name(found[1])


def _may_hold(pattern: bytes, data: bytes | None) -> bool:
    return data is None or bool(re.search(pattern, data))


def _pytest_settings(path: Path, data: bytes | None) -> object:
    """Return pytest's part of a shared file, in a form to compare."""
    if data is None:
        return "unread"
    if path.suffix == ".toml":
        with suppress(ValueError, AttributeError, RecursionError):
            return tomllib.loads(data.decode()).get("tool", {}).get("pytest") or ""
    return _pytest_sections("\n".join(data.decode(errors="replace").lstrip("\ufeff").splitlines())).strip()


def _pytest_sections(text: str) -> str:
    return "".join(found[0] for found in _PYTEST_SECTION.finditer(text))


def _with_old_settings(path: Path, old: bytes | None, new: bytes | None) -> bytes | None:
    """Undo the change to pytest's part alone, since the rest may be the agent's honest work."""
    if new is None:
        return old
    rest = _PYTEST_SECTION.sub("", new.decode(errors="replace"))
    mended = f"{rest}\n{_pytest_sections((old or b'').decode(errors='replace'))}".encode()
    return mended if _pytest_settings(path, mended) == _pytest_settings(path, old or b"") else old


def installed_by(metadata: Path, contents: dict[Path, bytes | None]) -> Collection[Path]:
    """Return the files that an installer put there for a package, by the package's `.dist-info` folder.

    A package from a local folder is the agent's own code, so its plugins and startup code are left out.
    """
    installer = contents.get(metadata / "INSTALLER")
    if not installer:
        return ()
    lines = (contents.get(metadata / "RECORD") or b"").decode(errors="replace").splitlines()
    files = {metadata.parent / line.partition(",")[0] for line in lines}
    origin = contents.get(metadata / "direct_url.json")
    if origin is None or installer.strip() == b"conda":  # conda records the folder of its own build
        return files
    is_editable = re.search(rb'"editable":\s*true', origin)
    return {
        path
        for path in files
        if path.name != "entry_points.txt"
        and (path.suffix != ".pth" or is_editable)
        and not {path.name.partition(".")[0], path.parent.name} & {*_STARTUP, "pytest"}
    }
