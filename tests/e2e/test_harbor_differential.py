"""The same tasks and commands get the same reward from `harbor run` and from us."""

import os
import re
from typing import get_args

import pytest
from pydantic import BaseModel

from pytest_vf.formats.compose import ComposeService, read_compose
from pytest_vf.formats.harbor.spec import Spec, read_spec
from support.harbor import runners
from support.harbor.cases import CASES, COMPOSE, HOST_VARIABLES
from support.project import REPO

# Harbor limits a network with a container whose image comes from a registry, and the tests have none.
# Their engine has no bridge either. The manual says that these are not compared.
NOT_COMPARED = {
    "Environment.allowed_hosts",
    "AgentPhase.allowed_hosts",
    "Verifier.allowed_hosts",
    "ComposeService.network_mode",
}


@pytest.mark.large_install("harbor")
@pytest.mark.parametrize("solves", [False, True], ids=["agents", "solutions"])
def test_each_side_gives_the_stated_reward(project, model, monkeypatch, tmp_path, solves):
    tools = os.environ.get("HARBOR_TOOLS") or pytest.skip("HARBOR_TOOLS names no folder with harbor")
    for name, value in HOST_VARIABLES.items():
        monkeypatch.setenv(name, value)
    cases = {name: case for name, case in CASES.items() if (case.player == "solution") == solves}
    runners.build_image()
    theirs = runners.under_harbor(tools, cases, tmp_path)
    ours = runners.under_ours(project, model, cases)
    wrong = []
    for name, case in cases.items():
        for side, outcome, stated in (("Harbor", theirs[name], case.harbor), ("we", ours[name], case.ours)):
            if not outcome.agrees_with(stated):
                wrong.append(f"{name}: {side} gave {outcome.reward} and not {stated!r}. {outcome.details}")
    assert not wrong, "\n".join(wrong)


def test_the_manual_lists_each_difference():
    page = (REPO / "docs/how-to/harbor.md").read_text()
    table = page.partition("## Differences from Harbor")[2].partition("\n## ")[0]
    for name, case in CASES.items():
        are_errors = isinstance(case.harbor, str) and isinstance(case.ours, str)
        assert bool(case.kept) == (case.harbor != case.ours and not are_errors), name
        assert not case.kept or case.kept in table, name


def test_every_setting_has_a_case(tmp_path):
    runners.write_tasks(CASES, tmp_path)
    tables = [read_spec(file) for file in tmp_path.glob("*/task.toml")]
    for file in tmp_path.glob(f"*/{COMPOSE}"):
        variables = dict.fromkeys(re.findall(r"\$\{(\w+)", file.read_text()), "1")
        tables += read_compose(file, variables).values()
    assert {*fields_of(Spec), *fields_of(ComposeService)} - set(fields_set_in(tables)) == NOT_COMPARED


def fields_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield f"{annotation.__name__}.{name}"
            yield from fields_of(field.annotation)
    for part in get_args(annotation):
        yield from fields_of(part)


def fields_set_in(value):
    if isinstance(value, BaseModel):
        for name in value.model_fields_set:
            yield f"{type(value).__name__}.{name}"
            yield from fields_set_in(getattr(value, name))
    elif isinstance(value, list):
        for item in value:
            yield from fields_set_in(item)
