"""Makes a taskset of the marked tests of a module. pytest itself has made their items."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.case_ids import REPEAT, CaseIds, has_id_from_values
from pytest_vf.plugin.collect.eval_marker import (
    MARKS_OF_EVERY_TEST,
    EvalMarker,
    marker_of,
    owner_of_floor,
    tags_of,
)
from pytest_vf.plugin.collect.former_cases import FormerCases
from pytest_vf.records.ledger import Floor
from pytest_vf.run.axes import Axes
from pytest_vf.tasks.case_identity import Parameter, digest_of_body
from pytest_vf.tasks.eval_cases import Case, Cases, kind_of_case


class _Repeat(NamedTuple):
    """Which of a test's episodes an item is."""

    model: str | None
    variant: str | None
    rollout: int | None

    @property
    def suffix(self) -> str:
        words = [quote(text, safe=":/.@") for text in (self.model, self.variant) if text]
        if self.rollout is not None:
            words.append(f"r{self.rollout}")
        return "-".join(words)


_ONLY = _Repeat(None, None, None)
"""The episode of a test that is not repeated."""


def repeat(metafunc: pytest.Metafunc, axes: Axes) -> None:
    """Make an item for each model, variant and rollout. With one of each, node ids do not change."""
    repeats = _repeats(marker_of(metafunc.definition), axes)
    if len(repeats) > 1:
        prefix = "" if private.is_parametrized(metafunc) else "case-"
        metafunc.fixturenames.append(REPEAT)
        metafunc.parametrize(REPEAT, repeats, ids=[prefix + one.suffix for one in repeats])


def _repeats(marker: EvalMarker, axes: Axes) -> list[_Repeat]:
    config = axes.config
    rollouts = config.rollouts
    if marker.rollouts and "rollouts" not in axes.layers.given:
        rollouts = marker.rollouts
    models = _if_several(config.model)
    variants = _if_several(config.variant)
    return [_Repeat(*one) for one in product(models, variants, _if_several(range(rollouts)))]


def _if_several(values: Iterable[Any]) -> list[Any]:
    """List the distinct values of an axis, or only None if the axis does not tell episodes apart."""
    distinct = list(dict.fromkeys(values))
    return distinct if len(distinct) > 1 else [None]


class EvalTests:
    """The eval tests of a session."""

    def __init__(self, config: pytest.Config) -> None:
        self.items: dict[str, Any] = {}
        """All items that were collected, selected or not, by node id."""
        self._config = config
        self._digest_of_body = cache(digest_of_body)

    def jobs(self, axes: Axes, hash_format: int) -> dict[pytest.Item, Job]:
        """Make a job of each item, except those that `--vf-tasks` leaves out."""
        by_taskset: dict[str, list[tuple[Any, EvalMarker]]] = defaultdict(list)
        for item in self.items.values():
            marker = marker_of(item)
            by_taskset[marker.name or item.nodeid.partition("::")[0]].append((item, marker))
        jobs: dict[str, Job] = {}
        for name, members in by_taskset.items():
            jobs |= self._jobs_of_taskset(axes, name, members, hash_format)
        return {self.items[nodeid]: job for nodeid, job in jobs.items()}

    def _jobs_of_taskset(
        self, axes: Axes, name: str, members: list[tuple[Any, EvalMarker]], hash_format: int
    ) -> dict[str, Job]:
        cases: dict[str, Case] = {}
        wanted = {}
        floors = dict[str, Floor]()
        ids = CaseIds()
        former_cases = FormerCases(self._config, self.items)
        for item, marker in members:
            one, plain = _split(item, marker, axes)
            if plain not in cases:
                cases[plain] = self._case(item, plain, ids, former_cases, hash_format)
            task = cases[plain].id
            wanted[item.nodeid] = (task, one.model, one.variant, one.rollout or 0)
            if marker.min_reward is not None:
                owner = owner_of_floor(item)
                floor = Floor(owner=owner, limit=marker.min_reward, tasks=[])
                floor = floors.setdefault(f"{owner} {floor.limit}", floor)
                if task not in floor.tasks:
                    floor.tasks.append(task)
        if twice := [task for task, n in Counter(case.id for case in cases.values()).items() if n > 1]:
            raise ConfigError(f"Two tests of the taskset {name!r} are both {twice[0]}. Rename one.")
        recordings = {m.default_recording and item.path.parent / m.default_recording for item, m in members}
        if len(recordings) > 1:
            raise ConfigError(
                f"The tests of {name!r} differ in default_recording. Set it for the whole module."
            )
        recording = recordings.pop()
        taskset = Cases(name=name, default_recording=recording and Path(recording).name)
        taskset._cases = list(cases.values())
        taskset._recording = recording or None
        files = {item.nodeid.partition("::")[0] for item, _ in members}
        place = Path(os.path.commonpath(files)).as_posix()
        return axes.collect_tests(taskset, place, wanted, [*floors.values()])

    def _case(
        self, item: Any, nodeid: str, ids: CaseIds, former_cases: FormerCases, hash_format: int
    ) -> Case:
        given = private.parameters_of(item)
        values = {name: value for name, value in given.items() if name != REPEAT}
        text = nodeid.partition("[")[2].removesuffix("]")
        parameters = {name: Parameter(value, text, self._config.rootpath) for name, value in values.items()}
        former = former_cases.identity_of(item, nodeid, parameters)
        marks = {mark.name for mark in item.iter_markers() if not mark.name.startswith("tag_")}
        marker = marker_of(item)
        return kind_of_case(item.fixturenames)(
            id=former.id if hash_format == 1 else ids.of(item, nodeid, parameters),
            tags=tags_of(item),
            cluster=marker.cluster,
            calls_a_model=marker.calls,
            parameters={name: parameter.json for name, parameter in parameters.items()},
            code=self._digest_of_body(item.function),
            file=nodeid.partition("::")[0],
            marks=sorted(marks - MARKS_OF_EVERY_TEST),
            has_id_from_values=has_id_from_values(item),
            former=former,
            hash_format=hash_format,
        )


def _split(item: Any, marker: EvalMarker, axes: Axes) -> tuple[_Repeat, str]:
    """Return which episode of its test an item is, and that test's own node id."""
    one = private.parameters_of(item).get(REPEAT)
    repeats = _repeats(marker, axes)
    if (one or _ONLY) not in repeats:
        raise ConfigError(
            f"{item.nodeid} needs {len(repeats)} episodes, and pytest cannot repeat it. "
            "Put vf_eval on the function, its class or its module, "
            "and not in a hook, on a single case or on a unittest.TestCase."
        )
    if one is None:
        return _ONLY, item.nodeid
    head, _, tail = item.nodeid.rpartition(f"-{one.suffix}")
    nodeid = head + tail
    if item.callspec.params.keys() == {REPEAT}:
        nodeid = nodeid.removesuffix("[case]")
    return one, nodeid
