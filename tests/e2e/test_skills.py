import json
import shutil

import pytest

from support import sandboxes
from support.agents import shell
from support.model_server import Reply
from support.project import REPO

SKILLS = ("--vf-format=skills", "--vf-set=agents.judge.model=judge", sandboxes.IMAGE_FLAG)


@pytest.fixture
def house(project):
    shutil.copytree(REPO / "environments/house_skills", project.path / "house")
    return project


def test_the_skill_reaches_only_the_with_side_and_evals_reaches_neither(house, model):
    sandboxes.engine()

    def script(call):
        if call.body["model"] == "judge":
            return f"<verdict>{'yes' if 'HOUSE-STYLE' in call.prompt else 'no'}</verdict>"
        harness = "codex" if "exec_command" in json.dumps(call.body["tools"]) else "claude_code"
        look = shell(
            harness, "find /.vf /workspace /root /tmp -name 'evals*' -o -name SKILL.md; cat files/changes.txt"
        )
        return (
            look
            if call.turn == 0
            else "HOUSE-STYLE"
            if "Writes changelog lines" in json.dumps(call.body)
            else "plain"
        )

    model.script = script
    run = house.run("house/changelog-lines", *SKILLS, *model.flags, "-m", "codex or claude_code")
    assert len(run.episodes) == 4
    for episode in run.episodes:
        is_with, messages = (
            episode["variant"] == "with",
            [n["message"] for n in episode["traces"][0]["nodes"]],
        )
        [seen] = [json.dumps(message["content"]) for message in messages if message["role"] == "tool"]
        assert (episode["reward"], "changelog-lines/SKILL.md" in seen) == (is_with, is_with)
        assert ("evals" in seen, "added CSV export" in seen) == (False, True)
    judged = [call.prompt for call in model.calls if call.body["model"] == "judge"]
    assert {("added CSV export" in text, "Writes changelog lines" in text) for text in judged} == {
        (True, False)
    }


def test_a_gate_can_require_a_gain(project, model):
    sandboxes.engine()
    shutil.copytree(REPO / "skills", project.path / "skills")

    def script(call):
        if call.body["model"] == "judge":
            return f"<verdict>{'yes' if 'KNOWS-WHY' in call.prompt else 'no'}</verdict>"
        return Reply("KNOWS-WHY", usage=(110, 5)) if "Finds out why" in json.dumps(call.body) else "guessing"

    model.script = script
    flags = (*SKILLS, *model.flags, "-m", "codex", "--vf-min-reward=0.9")
    run = project.run("skills/read-a-failed-run", *flags, "--vf-set=gate.min_gain=0")
    assert [(gate["variant"], gate["kind"]) for gate in run.summary["gates"]] == [
        ("with", "min_reward"),
        ("with", "min_gain"),
    ]
    assert "+100 (+100 to +100)" in run.out
    again = project.run(
        "skills/read-a-failed-run", f"--vf-rescore={run.folder}", "--vf-set=gate.min_gain=0.9", code=1
    )
    assert again.gate["verdict"] == "failed"
    assert len(project.collect("skills", *SKILLS).ids) == 24


def test_a_chain_is_a_taskset_of_all_its_skills(house):
    ids = house.collect("house/chains.yaml", *SKILLS).ids
    assert (len(ids), ids[-1]) == (6, "ChainShip[changelog-lines-1-docker-claude_code+with]")
    assert house.collect(f"house/chains.yaml::{ids[-1]}", *SKILLS).ids == ids[-1:]


def test_files_that_break_their_spec_are_named(house):
    house.write("house/Bad_Name/SKILL.md", "---\nname: Bad_Name\ndescription: x\n---")
    house.write("house/moved/SKILL.md", "---\nname: other\ndescription: x\n---")
    house.write("house/bare/SKILL.md", "# No front matter")
    for name, old, new in [
        ("chains.yaml", "ticket-titles", "ticket-title"),
        ("changelog-lines/evals/evals.json", '"evals/files/changes.txt"', '"../chains.yaml"'),
    ]:
        path = house.path / "house" / name
        path.write_text(path.read_text().replace(old, new))
    out = house.collect("house", *SKILLS, code=2).out
    for cause in (
        "name: String should match",
        "its folder's is 'moved'",
        "must open with YAML",
        "Did you mean 'ticket-titles'",
        "is no input file",
    ):
        assert cause in out
