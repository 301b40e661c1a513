"""What an eval test's baseline holds it to, apart from its scores.

As with snapshot tests, the baseline says what held, and anything less is red until someone accepts it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell


class Unaccepted(NamedTuple):
    """The cases of one cell that fall short of the baseline in a way that needs no statistics."""

    gone: list[str]
    skipped: list[str]
    xfail: list[str]
    new_and_failing: list[str]

    def sentences(self, gated: GatedCell) -> Iterator[str]:
        if self.gone:
            yield f"The run lacks {count(len(self.gone), 'case')} of the baseline: {named(self.gone)}."
            yield from _advice_on_ids(self.gone, gated)
        if self.skipped:
            yield f"The run skipped {count(len(self.skipped), 'baseline case')}: {named(self.skipped)}."
        if self.xfail:
            yield f"xfail is new on {count(len(self.xfail), 'case')}: {named(self.xfail)}."
        if self.new_and_failing:
            yield f"{count(len(self.new_and_failing), 'new case')} failed: {named(self.new_and_failing)}."


def unaccepted(gated: GatedCell) -> Unaccepted:
    if not gated.cell.is_eval_test:
        return Unaccepted([], [], [], [])
    old = gated.old.scores if gated.old else {}
    now = gated.cell.scores
    expected_to_fail = [task for task, scores in now.items() if scores.xfail]
    return Unaccepted(
        gone=gated.removed or [],
        skipped=[task for task in gated.cell.skipped if task in old],
        xfail=[task for task in expected_to_fail if task in old and not old[task].xfail],
        new_and_failing=[task for task in gated.failing if task not in gated.paired],
    )


def _advice_on_ids(gone: list[str], gated: GatedCell) -> Iterator[str]:
    """Advise `ids=` where a case looks both gone and new, as it does after an edit of a parameter."""
    old = gated.old.scores if gated.old else {}
    lost_a_case = {task.partition("[")[0] for task in gone}
    gained_a_case = {task.partition("[")[0] for task in gated.cell.scores if task not in old}
    if functions := sorted(lost_a_case & gained_a_case & set(gated.ledger.ids_from_values)):
        yield (
            f"The ids of {named(functions)} come from the parameters, and change with them. "
            "Name the cases with ids= to keep them paired."
        )
