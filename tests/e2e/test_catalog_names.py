"""The names of tasksets whose folders have one name."""

import re

import pytest

from support import sandboxes


@pytest.fixture
def names(project):
    for parent in ("a/tasks", "b/v1/tasks", "c/v1/tasks", "d/other"):
        project.write(f"{parent}/one/task.toml", f"[environment]\ndocker_image = '{sandboxes.PYTHON}'")
        project.write(f"{parent}/one/instruction.md", "Do nothing.")
        project.write(f"{parent}/one/tests/test.sh", "echo 1 > /logs/verifier/reward.txt")

    def names(*args):
        return re.findall(r"task.toml::(\w+)\[", project.collect("--vf-format=harbor", *args).out)

    return names


def test_each_gets_the_shortest_name_that_tells_it_apart(names):
    assert names() == ["ATasks", "BV1Tasks", "CV1Tasks", "Other"]
    assert names("--ignore=b", "--ignore=c") == ["Tasks", "Other"]


def test_the_names_in_a_baseline_stay_when_folders_come_and_go(project, names, model):
    sandboxes.engine()
    model.plays("Done.")
    project.run("a", "--vf-format=harbor", "--vf-accept", "--vf-rollouts=1", *model.flags)
    assert names("a", "b", "--vf-baseline=baseline.json") == ["Tasks", "V1Tasks"]
    stored = (project.path / "baseline.json").read_text()
    project.write("baseline.json", stored.replace('"tasks"', '"a-tasks"', 1))
    assert names("a", "--vf-baseline=baseline.json") == ["ATasks"]
