"""The docs' tables of flags, keys, names and records say what the code does."""

import ast
import inspect
import json
import re
import tomllib

import pytest
from pydantic import BaseModel

import pytest_vf as vf
from pytest_vf import extend
from pytest_vf.agents.registry import harness_class, installed, runtime_class
from pytest_vf.config.rules import Rules
from pytest_vf.config.settings import AgentSettings, Config, RewardSettings, RoleSettings, Variant
from pytest_vf.records.episode import Connections, Error, Previous, Score, TaskRecord, Timing
from pytest_vf.records.messages import ToolCall
from pytest_vf.records.summary import CellSummary, Gate, Summary, TaskScores
from pytest_vf.records.trace import Call, Node, Usage
from support.project import REPO
from support.sandboxes import runtime_classes

pytestmark = pytest.mark.heavy


def page(name):
    [path] = REPO.glob(f"docs/**/{name}.md")
    return path.read_text()


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def table(name, after):
    """By each name in the first column, the second column."""
    rows = re.search(r"^\|-.*\n((?:\|.*\n)+)", page(name).partition(after)[2], re.MULTILINE)[1]
    columns = (row.split("|")[1:3] for row in rows.splitlines())
    return {name: second.strip() for first, second in columns for name in quoted(first)}


def defaults(model, prefix=""):
    found = {}
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            found |= defaults(type(field.default), f"{key}.")
        else:
            found[f"{key}.*" if field.default == {} else key] = (
                None if field.default in ([], {}) else field.default
            )
    return found


def test_flags(pytestconfig):
    flags = {f"--{name.replace('_', '-')}" for name in vars(pytestconfig.option) if name.startswith("vf_")}
    assert set(table("settings", "## Flags")) == flags
    keys = {flag.removeprefix("--vf-").replace("-", "_") for flag in flags}
    assert keys - set(defaults(Config)) == {"config", "set"}


def test_keys_and_their_defaults():
    of_taskset, of_variant = defaults(Rules), defaults(Variant)
    of_run = {key: value for key, value in defaults(Config).items() if key not in of_taskset | of_variant}
    for heading, expected in (
        ("run", of_run),
        ("run or a taskset", of_taskset),
        ("run or a variant", of_variant),
    ):
        rows = table("settings", f"## Keys of a {heading}\n").items()
        said = {key: tomllib.loads(f"v = {text.strip('`')}")["v"] if text else None for key, text in rows}
        assert said == expected


def test_the_keys_of_parts_are_on_their_pages():
    own = {
        "harnesses agents": {
            key for name in installed("harness") for key in harness_class(name).model_fields
        },
        "runtimes": {*vf.Sandbox.model_fields, *runtime_class("docker").Settings.model_fields},
        "remote-sandboxes": {
            key for cls in runtime_classes().values() if cls.remote for key in cls.Settings.model_fields
        }
        - vf.Sandbox.model_fields.keys(),
        "conversations": RoleSettings.model_fields.keys() - AgentSettings.model_fields.keys(),
        "settings": set(RewardSettings.model_fields),
    }
    for names, keys in own.items():
        pages = "".join(map(page, names.split())).replace("```", "")
        assert keys <= {text.partition(" =")[0] for text in quoted(pages)}


def test_public_names():
    assert set(table("python", "# Python")) == set(vf.__all__)
    assert all(getattr(vf, name) for name in vf.__all__)
    typed = re.findall(r"import (\w+) as \1$", (REPO / "pytest_vf/__init__.py").read_text(), re.MULTILINE)
    assert set(typed) == set(vf.__all__)


@pytest.mark.parametrize(
    ("heading", "model"),
    [
        ("## An episode", vf.Episode),
        ("Field of a trace", vf.Trace),
        ("Field of a message", vf.Message),
        ("Field of a cell", CellSummary),
        ("Field of a gate", Gate),
    ],
)
def test_the_fields_of_a_record(heading, model):
    assert set(table("records", heading)) == set(model.model_fields)


def test_inner_fields_are_named():
    inner = (TaskRecord, Score, Error, Previous, Connections, Timing, Node, Call, Usage, ToolCall, TaskScores)
    fields = {name for model in (*inner, Summary) for name in model.model_fields} - {"format"}
    assert fields <= {*quoted(page("records")), *table("training", "## Token ids in the record")}


def test_the_fields_of_a_runs_config(project):
    project.echoes(1)
    run = project.run(project.answers("replies", [0], 1))
    stored = json.loads((run.folder / "config.json").read_text())
    assert {"format", *table("records", "Field of `config.json`")} == set(stored)


def test_the_architecture_follows_an_episode_down_the_layers_and_back_up():
    files = re.findall(r"^\| \d+ \| `(.+?)` \|", page("architecture"), re.MULTILINE)
    contracts = tomllib.loads((REPO / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    depths = [contracts[0]["layers"].index(name.partition("/")[0]) for name in files]
    turn = depths.index(max(depths))
    assert (depths[:turn], depths[turn:]) == (sorted(depths[:turn]), sorted(depths[turn:], reverse=True))
    assert 8 <= len(set(files)) <= 12


@pytest.mark.parametrize("file", ["docs/explanation/architecture.md", "CONTRIBUTING.md"])
def test_the_pages_for_contributors_name_real_files(file):
    names = quoted((REPO / file).read_text())
    paths = [text for text in names if re.fullmatch(r"[a-z_./-]+(/|\.py|\.md)", text) and text != "site/"]
    roots = [REPO, REPO / "pytest_vf", *REPO.glob("*/pytest_vf_*")]
    assert len(paths) > 20
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_troubleshooting_quotes_real_messages():
    files = [file for folder in ("pytest_vf", "runtimes") for file in (REPO / folder).rglob("*.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    messages = re.findall(r"^\| `([^`]+)`", page("troubleshooting"), re.MULTILINE)
    assert len(messages) > 30
    assert [message for message in messages if message not in source] == []


@pytest.mark.parametrize("module", [vf, extend], ids=["vf", "extend"])
def test_every_public_name_has_a_docstring(module):
    things = {name: getattr(module, name) for name in module.__all__}
    for name, owner in list(things.items()):
        if inspect.isclass(owner) or inspect.ismodule(owner):
            members = ((key, getattr(member, "fget", member)) for key, member in vars(owner).items())
            things |= {f"{name}.{key}": member for key, member in members if is_own(owner, key, member)}
    documented = inspect.isclass, inspect.isroutine, inspect.ismodule
    checked = {name: thing for name, thing in things.items() if any(test(thing) for test in documented)}
    assert len(checked) > 20
    assert [name for name, thing in checked.items() if not thing.__doc__] == []


def is_own(owner, name, member):
    home = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    is_ours = getattr(member, "__module__", None) == home
    return inspect.isroutine(member) and is_ours and not name.startswith(("_", "model_post_init"))
