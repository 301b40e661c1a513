"""What the formats of other Python frameworks have in common when they load tasks."""

import ast
import inspect
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from pytest_vf.config.tables import Table
from pytest_vf.errors import ConfigError, DataError, needs_extra
from pytest_vf.formats.format import Format
from pytest_vf.tasks import marks
from pytest_vf.tasks.foreign import REWARD, SelfDrivenTask
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import shape_of, syntax_of
from pytest_vf.tasks.task import Task

T = TypeVar("T", bound=Task)


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value


Arguments = Annotated[Table, AfterValidator(_typed)]
"""Arguments for a framework's function. `--vf-set` gives only text, so JSON text counts as its value."""


class FrameworkFormat(Format):
    """A format whose tasksets may be installed, and so be named in place of a path."""

    target: str = Field(default="", exclude=True)
    """What the framework is asked to load."""

    @classmethod
    def sources_named(cls, name: str) -> dict[str, dict[str, object]]:
        return {name.rpartition("/")[2]: {"target": name}}


class ScoredWhilePlayed(SelfDrivenTask):
    """A task whose `run` gets the scores from the framework, and keeps them for the reward."""

    total: float = 0
    reason: str | None = None
    parts: dict[str, float | None] = {}

    @marks.reward
    @marks.versioned("scored while played 1", reads=("total", "reason", "graders"))
    def reward(self) -> Any:
        return self.total, self.reason

    @marks.metric
    def scores(self) -> dict[str, float | None]:
        return self.parts


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise ConfigError(needs_extra(f"--vf-format={extra}", extra))


def refuse(name: str, features: Iterable[str]) -> None:
    """Refuse a taskset if it uses any of these unsupported features."""
    if found := list(dict.fromkeys(features)):
        raise DataError(f"{name} cannot be run by pytest-vf. It uses {'; '.join(found)}.")


def statements_in(file: Path, word: bytes) -> list[ast.stmt]:
    """Parse a Python file if it mentions the word. It is not imported, since it may be anything."""
    if file.suffix != ".py":
        return []
    try:
        source = file.read_bytes()
        return ast.parse(source, file).body if word in source else []
    except (OSError, SyntaxError, ValueError) as error:
        raise DataError(f"Cannot read {file}: {error}") from None


def with_code(function: Callable[..., Any]) -> list[Any]:
    """Pair a grader with a digest of its source. If it is installed, it would else count by name alone."""
    return [function, digest(shape_of(syntax_of(inspect.unwrap(function))))]


@cache
def with_range(cls: type[T], weights: tuple[float, ...]) -> type[T]:
    """Make a subclass whose reward has the range of a sum of parts from 0 to 1 with these weights."""
    low = sum(min(weight, 0) for weight in weights)
    high = sum(max(weight, 0) for weight in weights)
    given = getattr(cls, REWARD)

    @marks.versioned("weighted sum 1", reads=("total", "reason", "graders"))
    def reward(self: T) -> Any:
        return given(self)

    ranged = marks.reward(range=(low, high if high > low else 1))(reward)
    return type(cls.__name__, (cls,), {REWARD: ranged, "__module__": cls.__module__})
