"""Turns the scores of an Inspect sample into numbers."""

import math
from typing import Any

from pytest_vf.errors import Fault

_WORDS = {"C": 1, "P": 0.5, "I": 0, "N": 0, "yes": 1, "true": 1, "no": 0, "false": 0}


def read_scores(scores: dict[str, Any], wanted: str | None) -> tuple[float, str | None, dict[str, Any]]:
    """Return the reward, its reason, and every score by the name `SCORER` or `SCORER.KEY`.

    Inspect counts a score that is no number as 0. Here such a reward is an error.
    """
    found = {}
    for name, score in scores.items():
        values = score.value if isinstance(score.value, dict) else {"": score.value}
        for part, value in values.items():
            found[f"{name}.{part}".rstrip(".")] = (_number(value), score)
    key = next((key for key in found if not wanted or f"{key}.".startswith(f"{wanted}.")), None)
    if not key:
        raise Fault("task", f"Inspect gave {list(found)}, and no score for {wanted or 'the reward'}.")
    reward, score = found[key]
    if reward is None:
        raise Fault("judge", f"{key} gave {score.value!r}, which is no score. {score.explanation or ''}")
    numbers = {name: number for name, (number, _) in found.items() if number is not None}
    return reward, score.explanation, numbers


def _number(value: Any) -> float | None:
    try:
        number = float(_WORDS.get(value, _WORDS.get(str(value).lower(), value)))
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
