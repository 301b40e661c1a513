from fractions import Fraction
from itertools import combinations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.stats.permutation import Chances, chances_of_a_drop, holm

eighths = st.integers(0, 8).map(lambda n: n / 8)


def by_every_deal(pairs):
    deals = [
        [sum(map(Fraction, deal)) / len(new) for deal in combinations([*old, *new], len(new))]
        for old, new in pairs
    ]
    observed = sum(sum(map(Fraction, new)) / len(new) for _, new in pairs)
    totals = [sum(means) for means in product(*deals)]
    counts = sum(total <= observed for total in totals), totals.count(min(totals)), totals.count(observed)
    return [count / len(totals) for count in counts]


@given(st.data(), st.integers(1, 3))
def test_it_equals_a_count_of_every_deal(data, rollouts):
    case = st.tuples(
        st.lists(eighths, min_size=1, max_size=3), st.lists(eighths, min_size=rollouts, max_size=rollouts)
    )
    # One case spans the whole range, so that every eighth lies on the grid.
    pairs = [([0, 1], [1] * rollouts), *data.draw(st.lists(case, max_size=2))]
    assert chances_of_a_drop(pairs) == pytest.approx(by_every_deal(pairs))


@given(st.lists(st.lists(st.floats(0, 1), min_size=3, max_size=3), min_size=1, max_size=3), st.floats(0, 1))
def test_no_values_give_more_small_p_values_than_the_level_allows(cases, level):
    deals = [[(values[:at] + values[at + 1 :], [values[at]]) for at in range(3)] for values in cases]
    p_values = [chances_of_a_drop(pairs).p for pairs in product(*deals)]
    assert sum(p <= level for p in p_values) / len(p_values) <= level + 1e-9


def test_the_least_of_differences_is_no_evidence():
    assert chances_of_a_drop([([5e-324], [0.0, 0.0])]).p > 0.3


def test_three_sure_cases_that_fail_once():
    pairs = [([1] * 5, [0])] * 3 + [([1] * 5, [1])] * 37
    assert chances_of_a_drop(pairs).p == pytest.approx(1 / 216)


def test_many_cases_with_many_rollouts_are_centred():
    values = [n / 19 for n in range(20)]
    assert chances_of_a_drop([(values, values)] * 500).p == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("tests", "significant"),
    [
        ({"a": (0.02, 0), "b": (0.04, 0)}, {"a", "b"}),
        ({"a": (0.03, 0), "b": (0.04, 0)}, set()),
        ({"a": (0.03, 0), "b": (0.5, 0.5)}, {"a"}),
    ],
    ids=["in steps", "none", "one that cannot be significant takes no share"],
)
def test_holm(tests, significant):
    assert holm({name: Chances(*pair) for name, pair in tests.items()}, 0.05) == significant
