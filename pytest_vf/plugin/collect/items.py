"""Episodes as the parameter sets of one test function, which is what `--lf` and xdist understand."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.errors import DataError, nearest
from pytest_vf.plugin import eval_fixtures, private
from pytest_vf.plugin.collect.markers import Markers
from pytest_vf.tasks.source import line_of

PARAMETER = "vf_job"


def job_of(item: pytest.Item | None) -> Job | None:
    callspec = getattr(item, "callspec", None)
    job = callspec.params.get(PARAMETER) if callspec else None
    return job if isinstance(job, Job) else None


def make_items(
    module: pytest.Module, name: str, cls: type, jobs: Mapping[str, Job], markers: Markers
) -> list[pytest.Item]:
    """Make an item of each job, by having pytest collect a parametrized function in the class's place."""
    fixtures = sorted({fixture for job in jobs.values() for fixture in job.hooks.fixtures})
    params = [pytest.param(job, id=text, marks=_marks(job, markers)) for text, job in jobs.items()]
    function = _function_at(cls, name)
    function.pytestmark = _class_marks(cls)
    function = pytest.mark.parametrize(PARAMETER, params)(function)
    if fixtures:
        function = pytest.mark.usefixtures(*fixtures)(function)
    setattr(module.obj, name, function)  # pytest looks the function up by name
    try:
        items = module.ihook.pytest_pycollect_makeitem(collector=module, name=name, obj=function)
    finally:
        setattr(module.obj, name, cls)
    if [item.name for item in items] != [f"{name}[{text}]" for text in jobs]:
        raise DataError(f"{name} cannot be parametrized by a mark or a fixture. Use variants or rollouts.")
    _check_fixtures(items[0], name, fixtures)
    file, line, _ = items[0].location
    for item in items:  # pytest would work out the same place for each
        vars(item)["location"] = (file, line, item.name)
    return list(items)


def _template(vf_job: Job) -> None:
    raise AssertionError("The runner plays episodes; this function only gives them a place in pytest.")


def _function_at(cls: type, name: str) -> Any:
    """Make a function that pytest takes to be defined where the class is."""
    code = _template.__code__.replace(co_name=name, co_qualname=name)
    with suppress(OSError, TypeError):
        code = code.replace(co_filename=inspect.getfile(cls), co_firstlineno=line_of(cls))
    function: Any = FunctionType(code, globals())
    function.__test__ = True
    function.__doc__ = cls.__doc__
    function.__module__ = cls.__module__
    return function


def _class_marks(cls: type) -> list[Any]:
    marks = []
    for base in cls.__mro__:
        own = vars(base).get("pytestmark", [])
        marks += own if isinstance(own, list) else [own]
    return marks


def _marks(job: Job, markers: Markers) -> list[pytest.MarkDecorator]:
    marks = markers.of(job)
    if obstacle := job.obstacle():
        marks.append(pytest.mark.skip(reason=obstacle))
    return marks


def _check_fixtures(item: pytest.Item, name: str, fixtures: list[str]) -> None:
    scopes = {name: fixture.scope for name, fixture in private.fixtures_of(item).items()}
    for fixture in fixtures:
        if fixture not in scopes or (fixture in eval_fixtures.NAMES and scopes[fixture] == "function"):
            near = nearest(fixture, ["trace", "episode", "runtime", "agent"])
            hint = f" Did you mean {near!r}?" if near else " If it is a role, annotate it as vf.Agent."
            raise DataError(
                f"A hook of {name}'s tasks asks for {fixture!r}, and no fixture has that name.{hint}"
            )
    for fixture in (name for mark in item.iter_markers("usefixtures") for name in mark.args):
        if scopes.get(fixture) in ("function", "class"):
            raise DataError(
                f"{name} uses the {scopes[fixture]}-scoped fixture {fixture!r}, which would be torn down "
                'before its episode runs. Give it scope="session" or scope="module".'
            )
