import json
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import harness_class, installed
from pytest_vf.config.sources import read_layers
from support import quickstart
from support.project import REPO, blocks
from support.sandboxes import runtime_classes

PAGES = [
    REPO / "README.md",
    REPO / "CONTRIBUTING.md",
    REPO / "CHANGELOG.md",
    *sorted(REPO.glob("docs/**/*.md")),
]


def answer(call):
    return "<verdict>yes</verdict>" if "grader" in str(call.messages[0]) else call.prompt


@pytest.fixture
def openai(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    model.script = answer
    return model


def test_the_quickstart_and_the_readmes_first_example_catch_a_broken_prompt(project, openai, monkeypatch):
    """A scripted model stands in here. test_install.py follows the page with the real one."""

    def shop(call):
        if "deliver" in call.prompt:
            return "6 days."
        return f"Within {45 if '45' in str(call.messages[0]) else 14} days."

    openai.script = shop
    monkeypatch.setenv("VF_MODEL", "openai:scripted")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert quickstart.follow(project) == [0, 1, 0]

    project.write("test_bot.py", blocks("README.md", "python")[0])
    project.run("--vf-accept")
    project.write("prompt.txt", "Be brief.")
    command, *shown = blocks("README.md", "console")[0].splitlines()
    assert set(shown) <= set(project.run(*command.split()[2:], code=1).out.splitlines())


def test_the_readmes_output_is_what_its_eval_prints(project, openai):
    command, *shown = blocks("README.md", "console")[1].splitlines()
    project.write("taskset.py", blocks("README.md", "python")[1])
    project.write("tasks.jsonl", re.search(r"`({.*})`", PAGES[0].read_text())[1])
    with (project.path / "tasks.jsonl").open("a") as tasks:
        tasks.write('\n{"question": "How many hours are in 13 days?", "answer": 312}')
    openai.plays("42")
    in_order = "--vf-concurrency=1"  # or either episode may be shown first
    printed = project.run(*command.replace("local:", "openai:").split()[2:], in_order).out

    def words(text):
        """In any order, since the table's layout follows the terminal's width."""
        return set(re.sub(r"[\d.]+s|vf-runs/\S+|=+|local:|openai:", " ", text).split())

    tokens = "109"  # the scripted model counts its own
    assert words("\n".join(shown)) - words(printed) == {tokens}


GUIDES = ("writing-evals", "tools", "conversations")
EVALS = [source for name in GUIDES for source in blocks(f"docs/how-to/{name}.md", "python")]


@pytest.mark.parametrize("source", EVALS, ids=[re.search(r"(\w+)\(vf.Taskset", text)[1] for text in EVALS])
def test_each_eval_validates_and_plays(project, openai, source):
    project.write("taskset.py", source)
    project.write("tasks.jsonl", blocks("docs/how-to/writing-evals.md", "jsonl")[0])
    project.write("roles.toml", blocks("docs/how-to/conversations.md", "toml")[0])
    assert "1 valid" in project.run("--vf-validate", "-m", "subprocess").out
    assert (
        project.run("--vf-model=openai:m", "--vf-config=roles.toml", "-m", "subprocess").cell["episodes"] == 1
    )


def test_the_tool_eval_has_twelve_lines_at_most_and_its_recording_solves_it(project):
    assert len(EVALS[1].splitlines()) <= 12
    project.write("taskset.py", EVALS[1].replace("Count(prompt", "Count(id='t0', prompt"))
    project.write("replies.jsonl", blocks("docs/how-to/replay.md", "jsonl")[0])
    assert project.run("--vf-model=replay:replies.jsonl").cell["solved"] == 1


def test_the_function_harness(project, model):
    project.echoes(1)
    project.write("agent.py", blocks("docs/how-to/agents.md", "python")[0])
    assert project.run(*model.flags, "--vf-harness=agent.py:answer").cell["solved"] == 1


def test_making_and_refreshing_a_baseline(with_gsm8k):
    for line in "".join(blocks("docs/how-to/baselines.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "vf":
            with_gsm8k.vf(*arguments)
            [cell] = json.loads((with_gsm8k.path / "baseline.json").read_text())["cells"]
            assert len(cell["scores"]) == 200
        else:
            assert with_gsm8k.run(*arguments).cell["tasks"] == 200


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_config_examples_are_valid_and_links_lead_somewhere(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "config.toml").write_text(text)
        assert tomllib.loads(text)
        read_layers({}, {}, tmp_path / "config.toml").resolve()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_tables_agree_with_the_declarations():
    harnesses, runtimes = (
        (REPO / f"docs/reference/{name}.md").read_text() for name in ("harnesses", "runtimes")
    )
    for name in installed("harness"):
        cls = harness_class(name)
        row = f"| `{name}` | {'yes' if cls.runs_commands else 'no'} | {', '.join(sorted(cls.supports))} |"
        assert row.replace("|  |", "| |") in harnesses
        pinned = getattr(cls, "wheel", None) or getattr(cls, "bundle", None)
        assert not pinned or pinned.version in harnesses
    for name, cls in runtime_classes().items():
        assert f"| `{name}` | {'yes' if cls.isolated else 'no'} |" in runtimes


def test_the_manual_builds_as_a_site_without_a_broken_link(project):
    build = [sys.executable, "-m", "mkdocs", "build", "-f", REPO / "mkdocs.yml", "-d", project.path / "site"]
    project.run(command=build)
    assert len(list(project.path.glob("site/**/index.html"))) == len(list(REPO.glob("docs/**/*.md")))
    reference = (project.path / "site/reference/api/index.html").read_text()
    assert [name for name in vf.__all__ if f'id="pytest_vf.{name}"' not in reference] == []
    assert "Open a conversation of several turns." in reference
