"""Reads the numbers of a table, whose decimal mark is a point or a comma, by the locale that saved it."""

import re
from collections.abc import Collection

from pytest_vf.errors import DataError

Table = list[tuple[str, dict[str, str]]]
"""Each row's place, and its cells by column."""

_SPACERS = " \u00a0\u202f'\u2019"


def _number_with(mark: str, grouper: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouper}{_SPACERS}]\d{{3}})+"
    return re.compile(rf"[-+]?(?:{grouped}|\d+|(?=[{mark}]))(?:[{mark}]\d+)?(?:[eE][-+]?\d+)?")


_NUMBERS = {".": _number_with(".", ","), ",": _number_with(",", ".")}


def make_numbers_plain(table: Table, columns: Collection[str], delimiter: str) -> None:
    """Rewrite the numbers in these columns as Python writes them.

    A number such as 7,5 or 7.5 shows the mark of the whole table. One such as 1,200 does not, and is refused
    if no other does. That holds for 1.200 only between semicolons, which locales with a comma use.
    """
    found = [(place, row, column, _readings(row[column])) for place, row in table for column in columns]
    proofs = {mark for *_, readings in found if len(readings) == 1 for mark in readings}
    for place, row, column, readings in found:
        possible = set(readings.values())
        if len(possible) > 1:
            possible = {readings[mark] for mark in proofs}
            if not proofs and delimiter != ";" and "." in row[column]:
                possible = {readings["."]}
            if len(possible) != 1:
                raise DataError(
                    f"{place}: {row[column]!r} in {column!r} could be {readings['.']} or {readings[',']}."
                    " Leave out the thousands separator, or add a 0 to the decimals."
                )
        if possible:
            row[column] = possible.pop()


def _readings(text: str) -> dict[str, str]:
    """Give the number in plain form for each decimal mark with which this text is a number."""
    return {
        mark: re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, ".")
        for mark, number in _NUMBERS.items()
        if number.fullmatch(text)
    }
