"""Reads `@pytest.mark.vf_eval`."""

from typing import Annotated, Any

import pytest
from pydantic import ConfigDict, Field, field_validator

from pytest_vf.config.tables import Count, Names, Settings, validate
from pytest_vf.errors import ConfigError
from pytest_vf.plugin.collect.markers import tag_marker

MARKS_OF_EVERY_TEST = {"vf", "vf_eval", "parametrize", "usefixtures"}
"""The marks that a baseline does not store."""


class EvalMarker(Settings):
    """The arguments of the marker."""

    model_config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    name: Annotated[str, Field(min_length=1)] | None = None
    rollouts: Count | None = None
    min_reward: Annotated[float, Field(ge=0, le=1)] | None = None
    overlap: bool = False
    calls: bool = True
    tags: Names = []
    cluster: str | None = None
    wrong: tuple[type[BaseException], ...] = ()
    default_recording: str | None = None

    @field_validator("wrong", mode="before")
    @classmethod
    def _one_or_more(cls, wrong: Any) -> Any:
        return (wrong,) if isinstance(wrong, type) else wrong


def marker_of(node: Any) -> EvalMarker:
    """Merge a node's markers. Key by key, the closest one wins."""
    keys: dict[str, Any] = {}
    for mark in node.iter_markers("vf_eval"):
        if mark.args:
            raise ConfigError(
                f"{node.nodeid}: vf_eval takes its arguments by name, as in vf_eval(rollouts=3)."
            )
        keys = mark.kwargs | keys
    return validate(EvalMarker, keys, source=f"{node.nodeid}: vf_eval")


def tags_of(item: pytest.Item) -> list[str]:
    """Give a test's tags: its function's name, and those of its `vf_eval` and `tag_NAME` marks."""
    marked = (mark.name.removeprefix("tag_") for mark in item.iter_markers() if mark.name.startswith("tag_"))
    by_marker: dict[str, str] = {}
    for tag in (item.name.partition("[")[0], *marker_of(item).tags, *marked):
        by_marker.setdefault(tag_marker(tag), tag)
    return list(by_marker.values())


def owner_of_floor(item: pytest.Item) -> str:
    """Give the function, class or module whose marker gives this test its `min_reward`."""
    nodes = (node for node, mark in item.iter_markers_with_node("vf_eval") if "min_reward" in mark.kwargs)
    return next(nodes).nodeid.partition("[")[0]
