"""Installed outside the checkout, the package runs the quickstart and the README's eval."""

import subprocess
import sys

import pytest

from support import quickstart
from support.project import REPO, blocks


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    if request.param == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", REPO)
        [wheel] = tmp_path.glob("dist/*.whl")
        return str(wheel)
    if not (REPO / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{REPO.as_uri()}"


@pytest.mark.large_install("a new virtual environment")
def test_a_fresh_install(project, model, tmp_path, source, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    install = blocks("docs/quickstart.md", "sh")[0].replace("SOURCE", source)
    assert project.finish(project.start(command=["sh", "-ec", install]), timeout=900).code == 0
    assert quickstart.follow(project, start=". .venv/bin/activate") == [0, 1, 0]

    python = project.path / ".venv/bin/python"
    for name in ("test_bot.py", "pyproject.toml"):
        (project.path / name).unlink()
    project.write("taskset.py", blocks("README.md", "python")[1])
    project.write_rows(
        "tasks.jsonl", [{"question": "6 * 7?", "answer": 42}, {"question": "1 + 1?", "answer": 2}]
    )
    model.plays("It is 42.")
    assert "1 solved, 1 unsolved" in call(python, "-m", "pytest", *model.flags, cwd=project.path)

    empty, vf = tmp_path / "empty", python.with_name("vf")
    empty.mkdir()
    call(vf, "init", "demo", cwd=empty)
    call(python.with_name("pytest"), "demo", cwd=empty)
    assert "replay:recording.jsonl" in call(vf, "show", cwd=empty)
    assert len(call(vf, "list", cwd=empty).partition("\n\n")[0].splitlines()) == 1 + 8
    sample = ["--vf-benchmark=gsm8k", "--vf-set=taskset.split=sample", *model.flags]
    call(sys.executable, "-m", "pytest", *sample, "--vf-out=checkout", cwd=project.path)
    assert "INCOMPLETE" not in call(
        python, "-m", "pytest", *sample, "--vf-baseline=checkout", cwd=project.path
    )
    assert call(vf, "view", "--out=report.html", cwd=empty) == "report.html\n"
