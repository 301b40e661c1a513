import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import sequential_bounds
from support.simulation import verdicts

pytestmark = pytest.mark.heavy

samples = st.lists(st.floats(-1, 1), min_size=1, max_size=60).map(np.array)


@pytest.mark.parametrize(("early", "trials"), [(False, 4000), (True, 1500)])
def test_false_alarms_stay_within_alpha(early, trials):
    """At the size where docs/explanation/statistics.md has the highest rate."""
    found = verdicts(200, 1, early=early, trials=trials)
    assert found["incomplete"] == 0
    assert 0.02 < found["regressed"] <= 0.05


def test_a_drop_of_the_whole_margin_seldom_passes():
    assert verdicts(200, 1, drop=0.02, trials=2000)["pass"] <= 0.055


def test_a_ten_point_drop_is_caught():
    assert verdicts(100, 3, drop=0.1, trials=500)["regressed"] >= 0.85


def test_four_lost_tasks_are_never_significant():
    for tasks in (4, 5, 10, 100, 10_000):
        assert paired_bounds(np.array([-1.0] * 4 + [0.0] * (tasks - 4)), 1, 0.05)[1] >= 0


def test_an_identical_run_needs_about_140_tasks_to_pass():
    needed = tasks_to_decide(np.zeros(10), 1, 0.05, 0.02)
    assert 130 <= needed <= 145
    assert (
        paired_bounds(np.zeros(needed), 1, 0.05)[0] > -0.02 >= paired_bounds(np.zeros(needed - 1), 1, 0.05)[0]
    )


@pytest.mark.parametrize("bounds", [paired_bounds, sequential_bounds])
@given(samples)
def test_bounds_are_wide_symmetric_and_free_of_units(bounds, differences):
    low, high = bounds(differences, 1, 0.05)
    assert -1 <= low <= differences.mean() + 1e-9
    assert differences.mean() - 1e-9 <= high <= 1
    assert low < high
    assert bounds(-differences, 1, 0.05) == pytest.approx((-high, -low))
    assert bounds(differences * 10, 10, 0.05) == pytest.approx((low * 10, high * 10), abs=1e-6)


def test_holm_gives_back_the_alpha_of_a_clear_drop():
    dropped, same = (-np.ones(50), 1, ()), (np.zeros(50), 1, ())
    assert holm_levels([same, same], 0.05) == [0.025, 0.025]
    assert holm_levels([dropped, same], 0.05) == [0.025, 0.05]


def test_more_tasks_detect_smaller_drops():
    drops = [detectable_drop(np.tile([-1.0, 1, 0, 0], n), 1, 0.05) for n in (10, 100, 1000)]
    assert drops == sorted(drops, reverse=True)
    assert detectable_drop(np.zeros(2), 1, 0.05) is None
