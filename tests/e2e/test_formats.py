"""Formats are found by entry point."""

import re
import subprocess
import sys

import pytest

from support.project import REPO


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The package of docs/how-to/extending.md, installed, with one more entry point that is wrong."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    section = (REPO / "docs/how-to/extending.md").read_text().partition("## A format\n")[2]
    pyproject, module = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    (source / "pyproject.toml").write_text(pyproject + 'wrong = "my_quiz:Question"\n')
    (source / "my_quiz.py").write_text(module)
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", site, source], check=True)
    return site


@pytest.fixture
def project(project, site, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    project.write("sums.quiz", "6 * 7? | 42\n1 + 1? | 2")
    project.write("conftest.py", "raise SystemExit('a file of another project')")
    return project


@pytest.mark.parametrize("pyproject", ["", "[tool.vf]\nformat = 'quiz'", "tool = {vf = {format = 'quiz'}}"])
def test_another_package_adds_a_format(project, model, pyproject):
    project.write("pyproject.toml", pyproject)
    model.plays("42")
    cell = project.run(*model.flags, *([] if pyproject else ["--vf-format=quiz"])).cell
    assert (cell["taskset"], cell["tasks"], cell["solved"]) == ("sums", 2, 1)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("quizz", "No format is named 'quizz'. Did you mean 'quiz'?"),
        (
            "x",
            "Known: harbor, inspect, lm_eval, nemo_gym, openenv, quiz, reasoning_gym, skills, textarena, "
            "verifiers, wrong.",
        ),
        ("wrong", "my_quiz:Question, which must subclass pytest_vf.extend.Format"),
    ],
)
def test_a_wrong_format_is_a_usage_error(project, name, said):
    assert said in project.run(f"--vf-format={name}", code=4).out


def test_a_misspelled_format_in_the_pyproject_is_a_usage_error(project):
    project.write("pyproject.toml", "[tool.vf]\nformat = 'harbour'")
    assert "Did you mean 'harbor'?" in project.run(code=4).out
