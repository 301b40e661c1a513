"""Gives each eval test an id that does not depend on its place among the cases.

pytest numbers a parameter that it cannot spell, such as a dict or a long string, and an id that occurs twice.
A new row at the top would then rename every case, so such a number gives way to a digest of the value:
`test_bot[case3]` becomes `test_bot[case_5d41402a]`.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from pytest_vf.plugin.private import ParameterId, parameter_ids
from pytest_vf.tasks.case_identity import Parameter, with_digest, without_numbers

REPEAT = "vf_repeat"
"""The parameter by which a test is repeated for each model, variant and rollout."""


class CaseIds:
    """Gives out the ids of one taskset's cases. Two cases with the same values are told apart by a count."""

    def __init__(self) -> None:
        self._given = Counter[str]()

    def of(self, item: Any, nodeid: str, parameters: Mapping[str, Parameter]) -> str:
        """Give out an item's id. `nodeid` is its own, without the part that repeats it."""
        head, bracket, text = nodeid.partition("[")
        ids = _own_ids(item)
        if all(isinstance(one, ParameterId) for one in ids):
            stable = (_stable(one, parameters) for one in ids)
            text = text.replace("-".join(ids), "-".join(stable), 1)
        else:  # the marker came after pytest had made its ids, so they are known only by their look
            values = item.callspec.params
            numbered = [name for name in parameters if _is_unspelt(values[name], text)]
            text = without_numbers(text, parameters, numbered)
        return counted(head + bracket + text, self._given)


def has_id_from_values(item: Any) -> bool:
    """Whether an edit of its parameters would change its id."""
    return any(isinstance(one, ParameterId) and one.is_from_values for one in _own_ids(item))


def _own_ids(item: Any) -> list[Any]:
    """List the parts of an item's id, without the one that repeats it."""
    return [one for one in parameter_ids(item) if getattr(one, "names", None) != (REPEAT,)]


def _stable(given: ParameterId, parameters: Mapping[str, Parameter]) -> str:
    """Replace the numbers that pytest put in this part of an id, where the values have a digest."""
    if given != given.before_counting:
        if any(parameters[name].is_opaque for name in given.names):
            return given
        return with_digest(given.before_counting, [parameters[name].json for name in given.names])
    if not given.numbered:
        return given
    pieces = []
    for name, piece in zip(given.names, given.pieces, strict=True):
        is_replaced = name in given.numbered and not parameters[name].is_opaque
        pieces.append(with_digest(name, parameters[name].json) if is_replaced else piece)
    return "-".join(pieces)


def _is_unspelt(value: object, text: str) -> bool:
    """Whether pytest numbered this value, and did not write it into the id."""
    if isinstance(value, str):
        return value.encode("unicode_escape").decode() not in text
    return not isinstance(value, int | float)


def counted(nodeid: str, given: Counter[str]) -> str:
    """Drop the file from a node id, and add a count if that id has been given out before."""
    given[nodeid] += 1
    task = nodeid.partition("::")[2]
    return task if given[nodeid] == 1 else f"{task[:-1]}-{given[nodeid]}]"
