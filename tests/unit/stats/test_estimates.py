from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.stats.figures import pass_all, pass_at
from pytest_vf.stats.intervals import mean_interval


@pytest.mark.parametrize(("right", "expected"), [(10, (0.7225, 1)), (8, (0.4902, 0.9433)), (0, (0, 0.2775))])
def test_binary_scores_give_wilsons_interval(right, expected):
    assert mean_interval(1.0 * (np.arange(10) < right), 0, 1) == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.floats(-2, 3), min_size=1, max_size=30))
def test_an_interval_holds_the_mean_and_has_width(scores):
    low, high = mean_interval(scores, -2, 3)
    assert -2 - 1e-9 <= low <= fmean(scores) + 1e-9 <= high + 2e-9 <= 3 + 3e-9
    assert high - low > 1e-3


@pytest.mark.parametrize("tasks", [10, 50, 200])
@pytest.mark.parametrize(("a", "b"), [(1.6, 0.4), (2, 2), (0.2, 0.2), (0.3, 5)])
@pytest.mark.parametrize("rollouts", [4, None], ids=["averaged", "continuous"])
def test_coverage(tasks, a, b, rollouts):
    random = np.random.default_rng(0)
    scores = random.beta(a, b, (1000, tasks))
    scores = random.binomial(rollouts, scores) / rollouts if rollouts else scores
    intervals = [mean_interval(row, 0, 1) for row in scores.tolist()]
    assert fmean(low <= a / (a + b) <= high for low, high in intervals) >= 0.93


def test_known_pass_rates():
    counts = [(10, 3)]
    assert [pass_at(counts)[2], pass_at(counts)[5], pass_all(counts)[2]] == pytest.approx(
        [0.5333, 0.9167, 0.0667], abs=1e-4
    )


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=4))
def test_pass_rates_equal_a_count_of_all_subsets(tasks):
    counts = [(len(task), sum(task)) for task in tasks]
    for estimate, rule in ((pass_at, any), (pass_all, all)):
        counted = {
            k: fmean(fmean(map(rule, combinations(task, k))) for task in tasks if len(task) >= k)
            for k in range(1, max(map(len, tasks)) + 1)
        }
        assert estimate(counts) == pytest.approx(counted)
