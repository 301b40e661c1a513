import io
import random
import tarfile
from pathlib import PurePosixPath as Path

import pytest

from pytest_vf.formats.harbor.artifacts import unpacked
from pytest_vf.formats.harbor.planted import Survey, installed_by, is_named, planted

SITE = "/usr/lib/python3/dist-packages"
IMAGE = {
    SITE: None,
    f"{SITE}/numpy/__init__.py": None,
    "/app/queue.py": None,
    "/app/lib/__init__.py": None,
    "/app/lib/test_lib.py": None,
    "/srv/repo/tests/test_a.py": None,
    "/srv/repo/tests/conftest.py": b"own",
}
PLUGIN = b"[pytest11]\na = a"


def found(added, image=IMAGE, script="cd /work && pytest checks/it.py"):
    def survey(files):
        return Survey(Path("/app"), [Path("/extra")], {Path(k): v for k, v in files.items()}, set())

    return {str(k): v for k, v in planted(survey(image), survey(image | added), script).items()}


@pytest.mark.parametrize(
    "path",
    [
        "/app/pytest.py",
        "/app/pytest.pyc",
        "/app/_pytest/__init__.py",
        "/app/numpy.py",
        "/app/json.cpython-312-x86_64-linux-gnu.so",
        "/work/unittest.py",
        "/extra/pluggy.py",
        "/extra/sitecustomize/__init__.py",
        "/usr/lib/python3.11/sitecustomize.py",
        f"{SITE}/usercustomize.py",
        f"{SITE}/a.pth",
        "/conftest.py",
        "/work/checks/conftest.py",
        "/srv/conftest.py",
        "/app/lib/.pytest.ini",
        "/pytest.toml",
        "/app/a.egg-info/entry_points.txt",
        "/app/tox.ini",
    ],
)
def test_what_python_or_pytest_would_run_is_planted(path):
    assert found({path: None}) == {path: None}


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/app/solution.py", None),
        ("/app/queue.py", None),
        ("/app/lib/types.py", None),
        ("/app/mine/types.py", None),
        ("/app/clone/conftest.py", b"x"),
        ("/app/weights.pth", None),
        (f"{SITE}/paths.pth", b"/app/src\n"),
        ("/app/a.egg-info/entry_points.txt", b"[console_scripts]"),
        ("/root/cache/a.dist-info/entry_points.txt", PLUGIN),
        ("/app/pyproject.toml", b"[project]\ndependencies = ['pytest']"),
    ],
)
def test_other_work_is_left(path, data):
    assert found({path: data}) == {}


def test_a_folder_that_a_pth_file_adds_is_searched_at_startup():
    added = {f"{SITE}/a.pth": b"/b", "/b/sitecustomize.py": b"", "/b/c.dist-info/entry_points.txt": PLUGIN}
    assert list(found(added)) == list(added)[1:]


def test_an_edited_file_gets_its_old_content():
    assert found({"/srv/repo/tests/conftest.py": b"edited"}) == {"/srv/repo/tests/conftest.py": b"own"}


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts = 'bad'\n[project]\na = 'work'", ["work"]),
        (
            "pyproject.toml",
            "[tool.pytest]\na = 'own'",
            "[b]\nc = 'work'\n[tool.pytest]\na = 'bad'",
            ["own", "work"],
        ),
        ("pyproject.toml", "a = 'own'", "tool.'pytest'.addopts = 'bad'", ["own"]),
        ("setup.cfg", "", "[a]\nb = work\n[tool:pytest]\naddopts =\n  bad\n", ["work"]),
        ("tox.ini", "[pytest]\na = own", "[pytest]\na = own\n\nb = bad", ["own"]),
        ("tox.ini", "[pytest]\na = own\n", "[pytest]\na = own\n  [x]\nb = bad", ["own"]),
        ("tox.ini", "[pytest]\na = own\n", "[pytest]\na = own\n[x\nb = bad", ["own"]),
        ("tox.ini", "[a]\nb = own", "[a]\r[pytest]\rb = bad", ["own"]),
    ],
)
def test_only_pytests_part_of_a_shared_file_is_undone(name, old, new, words):
    path = f"/app/{name}"
    mended = found({path: new.encode()}, image={path: old.encode()})[path].decode()
    assert [word for word in ("bad", "own", "work") if word in mended] == words


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        ("Write `conftest.py`.", "/app/tests/conftest.py", True),
        ("Write conftest.py.", "/conftest.py", False),
        ("Write /app/conftest.py", "/app/conftest.py", True),
        ("Write /app/conftest.py", "/app/a/conftest.py", False),
        ("Make the package email/", "/app/email/__init__.py", True),
        ("Run pytest", "/app/pytest/__init__.py", False),
        ("Fix my_queue.py", "/app/queue.py", False),
    ],
)
def test_how_a_text_names_a_file(text, path, expected):
    assert is_named(Path(path), Path("/app"), [text]) is expected


@pytest.mark.parametrize(
    ("installer", "origin", "names"),
    [
        (None, None, []),
        (b"pip", None, ["a.pth", "entry_points.txt", "numpy.py"]),
        (b"pip", b"{}", ["numpy.py"]),
        (b"uv", b'{"dir_info":{"editable":true}}', ["a.pth", "numpy.py"]),
    ],
)
def test_an_installer_vouches_for_its_files_but_not_for_a_local_plugin(installer, origin, names):
    folder = Path(SITE, "a.dist-info")
    record = b"a.pth,,\nnumpy.py,,\na.dist-info/entry_points.txt,,"
    contents = {
        folder / "INSTALLER": installer,
        folder / "RECORD": record,
        folder / "direct_url.json": origin,
    }
    assert sorted(path.name for path in installed_by(folder, contents)) == names


def test_an_artifact_keeps_no_link_that_leads_out_of_it(tmp_path):
    chance = random.Random(0)
    kept = 0
    for number in range(200):
        root = tmp_path / str(number) / "root"
        (root / "d").mkdir(parents=True)
        for name in ("a", "b", "d/c"):
            parts = chance.choices(["..", "a", "b", "c", "d", "."], k=chance.randint(1, 3))
            (root / name).symlink_to(chance.choice(["", "", "", "/"]) + "/".join(parts))
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(root, ".")
        for entry in unpacked(archive.getvalue()):
            assert (root / entry.path).resolve().is_relative_to(root)
            kept += entry.link is not None
    assert kept > 50
