import pytest

from pytest_vf.run import project_files
from pytest_vf.run.project_files import ProjectFiles


@pytest.fixture(params=["no git", "no commit", "committed", "dirty"])
def state(request, project):
    for name in ("app.py", "evals/test_app.py", "prompts/naïve one.txt"):
        project.write(name, "first")
    if request.param != "no git":
        project.git("init")
    if request.param in ("committed", "dirty"):
        project.git("add", ".")
        project.git("commit", "-m", "first")
    if request.param == "dirty":
        project.write("app.py", "second")
    return request.param


def files_of(project):
    return ProjectFiles(project.path, [project.path / "cache", project.path / "baseline.json"])


@pytest.mark.parametrize("name", ["app.py", "prompts/naïve one.txt", "new/helper.py"])
def test_an_edited_or_new_file_is_named(project, state, name):
    snapshot = files_of(project).snapshot()
    project.write(name, "first" if (state, name) == ("dirty", "app.py") else "other")
    assert files_of(project).changed_since(snapshot) == [name]


def test_a_removed_file_is_named(project, state):
    snapshot = files_of(project).snapshot()
    (project.path / "app.py").unlink()
    assert files_of(project).changed_since(snapshot) == ["app.py"]


def test_runs_the_cache_the_baseline_and_bytecode_do_not_count(project, state):
    snapshot = files_of(project).snapshot()
    for name in (
        "out/config.json",
        "out/episodes.jsonl",
        "cache/a/b.json",
        "baseline.json",
        "__pycache__/a.pyc",
    ):
        project.write(name, "new")
    assert files_of(project).changed_since(snapshot) == []


@pytest.mark.parametrize("state", ["no commit", "dirty"], indirect=True)
def test_a_commit_or_a_file_that_git_now_ignores_changes_nothing(project, state):
    project.write("app.log", "one line")
    snapshot = files_of(project).snapshot()
    project.write("app.log", "two lines")
    project.write(".gitignore", "*.log")
    project.git("add", ".")
    project.git("commit", "-m", "second")
    assert files_of(project).changed_since(snapshot) == []


@pytest.mark.parametrize("state", ["committed"], indirect=True)
def test_the_app_counts_from_above_the_rootdir_and_in_a_later_commit(project, state):
    snapshot = ProjectFiles(project.path / "evals").snapshot()
    project.write("app.py", "other")
    project.git("commit", "-am", "second")
    assert ProjectFiles(project.path / "evals").changed_since(snapshot) == ["app.py"]


@pytest.mark.parametrize("state", ["committed"], indirect=True)
def test_a_project_in_an_ignored_folder_stands_alone(project, state):
    project.write(".gitignore", "scratch/")
    project.write("scratch/app.py", "first")
    snapshot = ProjectFiles(project.path / "scratch").snapshot()
    project.write("scratch/app.py", "other")
    assert ProjectFiles(project.path / "scratch").changed_since(snapshot) == ["app.py"]


@pytest.mark.parametrize("state", ["no git"], indirect=True)
def test_too_many_files_leave_it_unknown(project, state, monkeypatch):
    monkeypatch.setattr(project_files, "MOST_FILES", 2)
    assert files_of(project).changed_since(files_of(project).snapshot()) is None
