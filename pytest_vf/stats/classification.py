"""Precision, recall and F1, from pairs of an expected label and a predicted one."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import fmean

Pair = tuple[str, str]
MEASURES = ("precision", "recall", "f1")


def confusion_of(pairs: Iterable[Pair]) -> dict[str, dict[str, int]]:
    rows: dict[str, dict[str, int]] = defaultdict(dict)
    for (expected, predicted), number in sorted(Counter(pairs).items()):
        rows[expected][predicted] = number
    return dict(rows)


def figures_for(name: str, pairs: Iterable[Pair]) -> dict[str, float]:
    """`NAME.macro_f1` and its like, and `NAME.LABEL.f1` for each label that is expected.

    As in scikit-learn, the macro mean is over every label on either side, and 0/0 is 0.
    """
    expected = Counter[str]()
    predicted = Counter[str]()
    right = Counter[str]()
    for (gold, given), number in Counter(pairs).items():
        expected[gold] += number
        predicted[given] += number
        right[gold] += number * (gold == given)
    rows = {
        label: (
            right[label] / (predicted[label] or 1),
            right[label] / (expected[label] or 1),
            2 * right[label] / (predicted[label] + expected[label]),
        )
        for label in sorted(expected | predicted)
    }
    macro = {
        f"{name}.macro_{what}": fmean(row[at] for row in rows.values()) for at, what in enumerate(MEASURES)
    }
    own = ((label, row) for label, row in rows.items() if expected[label])
    return macro | {
        f"{name}.{label}.{what}": row[at] for label, row in own for at, what in enumerate(MEASURES)
    }
