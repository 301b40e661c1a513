"""Makes a taskset of the marked tests of a module. pytest itself has made their items."""

import os
from collections import Counter, defaultdict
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
from pytest_vf.records.ledger import Floor
from pytest_vf.run.axes import Axes
from pytest_vf.tasks.case_identity import Parameter, digest_of_body
from pytest_vf.tasks.eval_cases import Case, Cases, JudgedCase
from pytest_vf.tasks.former.case_hash import Code, FormerIdentity
from pytest_vf.tasks.hooks import JUDGE_ROLE


class _Repeat(NamedTuple):
    """Which of a test's episodes an item is."""

    model: str | None
    variant: str | None
    rollout: int | None

    @property
    def suffix(self) -> str:
        model, variant = (text and quote(text, safe=":/.@") for text in (self.model, self.variant))
        return "-".join(filter(None, (model, variant, None if self.rollout is None else f"r{self.rollout}")))


def repeat(metafunc: pytest.Metafunc, axes: Axes) -> None:
    """An item for each model, variant and rollout. Where there is one of each, node ids do not change."""
    if len(repeats := _repeats(marker_of(metafunc.definition), axes)) > 1:
        prefix = "" if private.is_parametrized(metafunc) else "case-"
        metafunc.fixturenames.append(REPEAT)
        metafunc.parametrize(REPEAT, repeats, ids=[prefix + one.suffix for one in repeats])


def _repeats(marker: EvalMarker, axes: Axes) -> list[_Repeat]:
    config = axes.config
    rollouts = config.rollouts if "rollouts" in axes.layers.given else marker.rollouts or config.rollouts
    choices: list[list[Any]] = [
        [*dict.fromkeys(config.model)],
        [*dict.fromkeys(config.variant)],
        [*range(rollouts)],
    ]
    return [_Repeat(*one) for one in product(*(some if len(some) > 1 else [None] for some in choices))]


class EvalTests:
    def __init__(self, config: pytest.Config) -> None:
        self.items: dict[str, Any] = {}
        """All that were collected, selected or not, by node id."""
        self._config = config
        self._code: dict[tuple[Any, ...], Code] = {}
        self._digest_of_body = cache(digest_of_body)
        self._is_test_file = cache(self._matches_python_files)

    def offer(self, axes: Axes, hash_format: int) -> dict[pytest.Item, Job]:
        """Make a job of each item, except those that `--vf-tasks` leaves out."""
        by_taskset: dict[str, list[tuple[Any, EvalMarker]]] = defaultdict(list)
        for item in self.items.values():
            marker = marker_of(item)
            by_taskset[marker.name or item.nodeid.partition("::")[0]].append((item, marker))
        jobs: dict[str, Job] = {}
        for name, members in by_taskset.items():
            jobs |= self._offer_taskset(axes, name, members, hash_format)
        return {self.items[nodeid]: job for nodeid, job in jobs.items()}

    def _offer_taskset(
        self, axes: Axes, name: str, members: list[tuple[Any, EvalMarker]], hash_format: int
    ) -> dict[str, Job]:
        cases: dict[str, Case] = {}
        wanted = {}
        floors = dict[str, Floor]()
        ids = CaseIds()
        for item, marker in members:
            one, plain = _split(item, marker, axes)
            if plain not in cases:
                cases[plain] = self._case(item, plain, ids, hash_format)
            task = cases[plain].id
            wanted[item.nodeid] = (task, one.model, one.variant, one.rollout or 0)
            if marker.min_reward is not None:
                floor = Floor(owner=(owner := owner_of_floor(item)), limit=marker.min_reward, tasks=[])
                if task not in (tasks := floors.setdefault(f"{owner} {floor.limit}", floor).tasks):
                    tasks.append(task)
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
        return axes.offer_tests(taskset, place, wanted, [*floors.values()])

    def _case(self, item: Any, nodeid: str, ids: CaseIds, hash_format: int) -> Case:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        values = {name: value for name, value in given.items() if name != REPEAT}
        text = nodeid.partition("[")[2].removesuffix("]")
        parameters = {name: Parameter(value, text, self._config.rootpath) for name, value in values.items()}
        as_json = {name: parameter.json for name, parameter in parameters.items()}
        former = FormerIdentity(
            ids.in_format_1(item, nodeid, parameters),
            as_json,
            lambda: self._former_code_of(item).digest_for(values.values()),
        )
        marks = {mark.name for mark in item.iter_markers() if not mark.name.startswith("tag_")}
        kind = JudgedCase if JUDGE_ROLE in item.fixturenames else Case
        return kind(
            id=former.id if hash_format == 1 else ids.of(item, nodeid, parameters),
            tags=tags_of(item),
            cluster=marker_of(item).cluster,
            parameters=as_json,
            code=self._digest_of_body(item.function),
            file=nodeid.partition("::")[0],
            marks=sorted(marks - MARKS_OF_EVERY_TEST),
            has_id_from_values=has_id_from_values(item),
            former=former,
            hash_format=hash_format,
        )

    def _former_code_of(self, item: Any) -> Code:
        """In format 1, a fixture that the test asks for counted as a helper, and an autouse one did not."""
        if (key := (item.parent, item.originalname)) not in self._code:
            fixtures = private.fixtures_of(item)
            asked = [fixtures[name].func for name in private.fixtures_asked_for(item)]
            self._code[key] = Code([item.function, *asked], item.cls, self._is_test_file)
        return self._code[key]

    def _matches_python_files(self, file: str) -> bool:
        path = Path(file)
        is_named = bool(file) and any(
            path.match(p) for p in ("conftest.py", *self._config.getini("python_files"))
        )
        return is_named or any(item.path == path for item in self.items.values())


def _split(item: Any, marker: EvalMarker, axes: Axes) -> tuple[_Repeat, str]:
    """Which episode of its test the item is, and that test's own node id."""
    one = item.callspec.params.get(REPEAT) if hasattr(item, "callspec") else None
    if (one or _Repeat(None, None, None)) not in (repeats := _repeats(marker, axes)):
        raise ConfigError(
            f"{item.nodeid} needs {len(repeats)} episodes, and pytest cannot repeat it. "
            "Put vf_eval on the function, its class or its module, "
            "and not in a hook, on a single case or on a unittest.TestCase."
        )
    if one is None:
        return _Repeat(None, None, None), item.nodeid
    head, _, tail = item.nodeid.rpartition(f"-{one.suffix}")
    has_own_parameters = item.callspec.params.keys() != {REPEAT}
    return one, head + tail if has_own_parameters else (head + tail).removesuffix("[case]")
