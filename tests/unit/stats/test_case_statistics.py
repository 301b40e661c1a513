import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.stats.intervals import as_independent, mean_interval
from pytest_vf.stats.paired import paired_bounds
from pytest_vf.stats.streaks import failures_needed, low_scores_needed, rollouts_needed
from support.project import REPO

pytestmark = pytest.mark.heavy

levels = st.floats(1e-6, 0.02)


@given(st.integers(1, 30), levels, st.integers(1, 40), st.floats(0, 1))
def test_no_pass_rate_gives_a_case_more_false_alarms_than_its_level(rollouts, level, most, rate):
    streaks = failures_needed(rollouts, level, most)
    chance = sum(
        math.comb(rollouts, k) * rate**k * (1 - rate) ** (rollouts - k + n) for k, n in streaks.items()
    )
    assert chance <= level * 1.001
    assert all(1 <= n <= most for n in streaks.values())


@given(levels, st.integers(5, 40))
def test_the_baseline_that_is_asked_for_is_the_smallest_that_will_do(level, most):
    enough = rollouts_needed(level, most)
    assert enough in failures_needed(enough, level * 1.001, most)
    assert enough == 1 or not failures_needed(enough - 1, level * 0.999, most)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.integers(1, 6))
def test_copies_of_a_task_in_its_cluster_add_no_certainty(scores, copies):
    clusters = [f"k{n}" for n in range(len(scores)) for _ in range(copies)]
    repeated = np.repeat(scores, copies)
    assert mean_interval(repeated.tolist(), 0, 1, clusters=clusters) == pytest.approx(
        mean_interval(scores, 0, 1)
    )
    assert paired_bounds(repeated, 1, 0.05, clusters) == pytest.approx(
        paired_bounds(np.array(scores), 1, 0.05)
    )


def test_a_task_without_a_cluster_stands_alone():
    assert (
        as_independent([0, 1, 0, 1], [None, None, "a", "b"]) == as_independent([0, 1, 0, 1], ()) == (4, 0.25)
    )


def test_the_docs_table_of_streaks():
    page = (REPO / "docs/explanation/statistics.md").read_text()
    for cases in (10, 40, 200):
        streaks, low = failures_needed(5, 0.02 / cases, 21), low_scores_needed(5, 0.005 / cases, 21)
        assert (
            f"| {cases} | {rollouts_needed(0.02 / cases, 21)} | {streaks[5]} | {streaks[4]} | {low} |" in page
        )
