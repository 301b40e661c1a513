"""What the user selected on purpose. Only that excuses a gate from judging a task or a cell."""

from pydantic import BaseModel

from pytest_vf.records.episode import CellRecord

BY_PATH = "path"
BY_KEYWORD = "-k"
BY_MARK = "-m"
BY_COUNT = "--vf-tasks"
BY_RESCORE = "--vf-rescore"
ON_PURPOSE = (BY_PATH, BY_KEYWORD, BY_MARK, BY_COUNT, BY_RESCORE)
BY_LAST_RUN = "--lf"
BY_NODE_ID = "node id"
ONE_BY_ONE = (BY_LAST_RUN, BY_NODE_ID)
"""These pick single tests, which is enough for `strict` and for no figure over a whole cell."""
UNEXCUSED = "other"
Omitted = dict[str, list[str]]
"""Task ids, by what left them out. A list is empty where the tasks were never loaded."""


class LeftOut(CellRecord):
    """A cell of which no episode was selected."""

    by: str


class Scope(BaseModel):
    """The paths and the axes that a run was given, and the cells that its selection left out."""

    paths: list[str] = ["."]
    """pytest's arguments, from the rootdir."""
    axes: list[str] = []
    """The axes whose values a flag or a variable chose."""
    left_out: list[LeftOut] = []

    def includes(self, place: str | None) -> bool:
        """Whether any part of a file or `file::Class` is selected. An unknown place could be anywhere."""
        if place is None:
            return "." in self.paths
        return self.holds(place) or any(_is_in(path, place) for path in self.paths)

    def holds(self, place: str) -> bool:
        """Whether all of a file or `file::Class` is selected."""
        return any(_is_in(place, path) for path in self.paths)


def _is_in(inner: str, outer: str) -> bool:
    return outer in (inner, ".") or inner.startswith((f"{outer}/", f"{outer}::"))
