"""Agent skills, each case played with the skill and without it."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from pytest_vf.agents.agent import Agent
from pytest_vf.config.files import open_text
from pytest_vf.config.tables import M, Names, Table, explain
from pytest_vf.errors import DataError, suggest
from pytest_vf.formats.format import Format
from pytest_vf.formats.skill_blinding import own_work
from pytest_vf.formats.yaml_files import parse_yaml, read_yaml
from pytest_vf.grading import judges
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks import marks
from pytest_vf.tasks.task import Task

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_Text = Annotated[str, Field(pattern=r"\S")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _FrontMatter(_Strict):
    model_config = ConfigDict(extra="allow")  # agents have keys of their own, and they honour those

    name: Annotated[str, Field(max_length=64, pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")]
    description: Annotated[_Text, Field(max_length=1024)]
    license: str | None = None
    compatibility: Annotated[_Text, Field(max_length=500)] | None = None
    metadata: dict[str, str] | None = None


class _Case(_Strict):
    id: _Text
    name: str | None = None
    prompt: _Text
    expected_output: _Text
    files: list[str] = []
    assertions: list[_Text] = Field([], validation_alias=AliasChoices("assertions", "expectations"))


class _Evals(_Strict):
    skill_name: str
    evals: Annotated[list[_Case], Field(min_length=1)]


class _Link(_Strict):
    skill: str
    purpose: _Text


class _Chain(_Strict):
    name: _Text
    description: _Text
    steps: Annotated[list[_Link], Field(min_length=1)]


class _Chains(_Strict):
    chains: dict[str, _Chain]


class Case(Task):
    expected_output: str
    assertions: list[str]
    files: dict[str, str]
    """The hash of each input file, by its path in the sandbox."""
    sources: dict[str, Path] = Field({}, exclude=True)

    async def setup(self, runtime: Runtime) -> None:
        for name, source in self.sources.items():
            await runtime.upload(source, name)

    @marks.reward
    @marks.versioned("skills 2", reads=("prompt", "expected_output", "assertions"))
    async def assertions_met(self, trace: Trace, judge: Agent) -> float:
        question = f"{self.prompt}\n\nWhat a good result looks like: {self.expected_output}"
        criteria = self.assertions or [self.expected_output]
        work = own_work(trace, [skill.name for skill in self.skills])
        return await judges.rubric(
            judge, question, work, [f"{text} (Quote your evidence.)" for text in criteria]
        )


class Skills(Format):
    """The evals of a skill. `path` is its folder, or a `chains.yaml` with `chain` as one of its ids."""

    arms: ClassVar[dict[str, Table]] = {"without": {"installed": False}, "with": {"installed": True}}

    harnesses: Names = ["claude_code"]
    chain: str | None = None
    installed: bool = True

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        if file.name == "chains.yaml":
            return {f"chain-{name}": {"path": file, "chain": name} for name in _chains_in(file)}
        if file.name != "SKILL.md":
            return {}
        _check_skill(file.parent)
        return {file.parent.name: {"path": file.parent}} if _evals_of(file.parent).exists() else {}

    @classmethod
    def skips_subfolders(cls, folder: Path) -> bool:
        return (folder / "SKILL.md").is_file()

    def load(self) -> Iterator[Case]:
        skills = _chains_in(self.location)[self.chain] if self.chain else [self.location]
        for skill in skills:
            _check_skill(skill)
            if not _evals_of(skill).exists():
                continue
            for case in _cases_of(skill):
                task = _task(case, skill, f"{skill.name}-{case.id}" if self.chain else case.id)
                task.skills = skills if self.installed else []
                yield task


def _validated(model: type[M], values: Any, path: Path) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise DataError(f"{path}: {'; '.join(explain(error, model))}") from None


def _evals_of(skill: Path) -> Path:
    return skill / "evals/evals.json"


def _check_skill(folder: Path) -> None:
    path = folder / "SKILL.md"
    with open_text(path) as file:
        found = _FRONT_MATTER.match(file.read())
    if found is None:
        raise DataError(f"{path} must open with YAML between two lines of ---")
    name = _validated(_FrontMatter, parse_yaml(found[1], path), path).name
    if name != folder.resolve().name:
        raise DataError(f"{path}: its name is {name!r}, but its folder's is {folder.resolve().name!r}")


def _cases_of(skill: Path) -> list[_Case]:
    path = _evals_of(skill)
    with open_text(path) as file:
        evals = _validated(_Evals, parse_json(file.read(), path), path)
    if evals.skill_name != skill.resolve().name:
        raise DataError(f"{path}: skill_name is {evals.skill_name!r}, but the skill is {skill.name!r}")
    return evals.evals


def _chains_in(path: Path) -> dict[str, list[Path]]:
    known = {file.parent.name: file.parent for file in sorted(path.parent.rglob("SKILL.md"), reverse=True)}
    chains = _validated(_Chains, read_yaml(path), path).chains
    for name, chain in chains.items():
        for link in chain.steps:
            if link.skill not in known:
                problem = f"the chain {name} names no skill in {link.skill!r}"
                raise DataError(f"{path}: {problem}. {suggest(link.skill, known)}")
    return {
        name: list(dict.fromkeys(known[link.skill] for link in chain.steps)) for name, chain in chains.items()
    }


def _task(case: _Case, skill: Path, task_id: str) -> Case:
    """Make a task of a case. Its input files lose the prefix `evals/`, also where the prompt names them."""
    prompt = case.prompt
    sources = {}
    for name in case.files:
        source = (skill / name).resolve()
        secret = (_evals_of(skill).resolve(), (skill / "SKILL.md").resolve())
        if not source.is_file() or not source.is_relative_to(skill.resolve()) or source in secret:
            raise DataError(f"{_evals_of(skill)}: case {case.id}: {name} is no input file of this skill")
        target = source.relative_to(skill.resolve()).as_posix().removeprefix("evals/")
        prompt = prompt.replace(str(PurePosixPath(name)), target)
        sources[target] = source
    if unnamed := [target for target in sources if target not in prompt]:
        prompt += f"\n\nInput files: {', '.join(unnamed)}"
    hashes = {
        target: hashlib.sha256(source.read_bytes()).hexdigest()[:16] for target, source in sources.items()
    }
    fields = case.model_dump(include={"expected_output", "assertions"})
    return Case(id=task_id, prompt=prompt, files=hashes, sources=sources, **fields)
