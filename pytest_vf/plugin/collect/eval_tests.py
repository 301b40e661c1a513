"""Makes a taskset of the marked tests of a module. pytest itself has made their items."""

import os
import re
from collections import Counter, defaultdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pytest

from pytest_vf.episode.cases import Case, Cases, JudgedCase
from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.eval_marker import EvalMarker, marker_of, owner_of_floor, tags_of
from pytest_vf.records.stored import Floor
from pytest_vf.run.axes import Axes
from pytest_vf.tasks.case_identity import Code, Parameter
from pytest_vf.tasks.hooks import JUDGE_ROLE
from pytest_vf.tasks.identity import digest

_REPEAT = "vf_repeat"
_ID_LENGTH = 8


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
        metafunc.fixturenames.append(_REPEAT)
        metafunc.parametrize(_REPEAT, repeats, ids=[prefix + one.suffix for one in repeats])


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
        self._is_test_file = cache(self._matches_python_files)

    def offer(self, axes: Axes) -> dict[pytest.Item, Job]:
        """An item that `--vf-tasks` leaves out gets no job."""
        by_taskset: dict[str, list[tuple[Any, EvalMarker]]] = defaultdict(list)
        for item in self.items.values():
            marker = marker_of(item)
            by_taskset[marker.name or item.nodeid.partition("::")[0]].append((item, marker))
        jobs: dict[str, Job] = {}
        for name, members in by_taskset.items():
            jobs |= self._offer_taskset(axes, name, members)
        return {self.items[nodeid]: job for nodeid, job in jobs.items()}

    def _offer_taskset(self, axes: Axes, name: str, members: list[tuple[Any, EvalMarker]]) -> dict[str, Job]:
        cases: dict[str, Case] = {}
        wanted = {}
        floors = dict[str, Floor]()
        ids = Counter[tuple[str, str]]()
        for item, marker in members:
            one, plain = _split(item, marker, axes)
            if plain not in cases:
                cases[plain] = self._case(item, plain, ids)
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

    def _case(self, item: Any, nodeid: str, ids: Counter[tuple[str, str]]) -> Case:
        file, _, rest = nodeid.partition("::")
        function, bracket, text = rest.partition("[")
        values = {
            k: v
            for k, v in (item.callspec.params if hasattr(item, "callspec") else {}).items()
            if k != _REPEAT
        }
        parameters = {
            key: Parameter(value, text.removesuffix("]"), self._config.rootpath)
            for key, value in values.items()
        }
        for key, parameter in parameters.items():
            if not parameter.is_opaque and not isinstance(values[key], str | bytes | int | float):
                own = f"{key}_{digest(parameter.json)[:_ID_LENGTH]}"
                text = re.sub(rf"(?:^|(?<=-)){re.escape(key)}\d+(?=-|\]$)", own, text, count=1)
        ids[file, task := function + bracket + text] += 1
        if ids[file, task] > 1:  # two cases with the same values
            task = f"{task[:-1]}-{ids[file, task]}]"
        kind = JudgedCase if JUDGE_ROLE in item.fixturenames else Case
        code = self._code_of(item).digest_for(values.values())
        as_json = {key: one.json for key, one in parameters.items()}
        return kind(
            id=task, tags=tags_of(item), cluster=marker_of(item).cluster, parameters=as_json, code=code
        )

    def _code_of(self, item: Any) -> Code:
        """A fixture that the test asks for is a helper. An autouse one is not."""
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
    one = item.callspec.params.get(_REPEAT) if hasattr(item, "callspec") else None
    if (one or _Repeat(None, None, None)) not in (repeats := _repeats(marker, axes)):
        raise ConfigError(
            f"{item.nodeid} needs {len(repeats)} episodes, and pytest cannot repeat it. "
            "Put vf_eval on the function, its class or its module, "
            "and not in a hook, on a single case or on a unittest.TestCase."
        )
    if one is None:
        return _Repeat(None, None, None), item.nodeid
    head, _, tail = item.nodeid.rpartition(f"-{one.suffix}")
    has_own_parameters = item.callspec.params.keys() != {_REPEAT}
    return one, head + tail if has_own_parameters else (head + tail).removesuffix("[case]")
