import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.records.episode import Cell, Episode, TaskRecord
from pytest_vf.stats.tally import Tally
from pytest_vf.text import printable

CELL = Cell("T", "m", "null", "subprocess", None)


def summarise(results):
    tally = Tally(CELL, len(results), False, (0, 1), "scorer")
    for task, rollout, reward in results:
        status = {None: "error", 1: "solved"}.get(reward, "unsolved")
        record = TaskRecord(id=str(task), hash="h", data={})
        tally.add(Episode(**CELL._asdict(), task=record, rollout=rollout, reward=reward, status=status))
    return tally.summary()


def test_errors_are_counted_apart_and_widen_the_range():
    cell = summarise([(n, 0, reward) for n, reward in enumerate([1] * 80 + [0] * 10 + [None] * 10)])
    assert (cell.episodes, cell.solved, cell.errors) == (100, 80, 10)
    assert (cell.mean, *cell.mean_range) == pytest.approx((80 / 90, 0.8, 0.9))


def test_the_unit_is_the_task():
    assert summarise([("a", 0, 1), ("a", 1, 1), ("a", 2, 1), ("b", 0, 0)]).mean == 0.5


@given(
    st.dictionaries(st.tuples(st.integers(0, 4), st.integers(0, 3)), st.none() | st.floats(0, 1)),
    st.randoms(),
)
def test_the_order_of_arrival_does_not_matter(rewards, random):
    results = [(*key, reward) for key, reward in rewards.items()]
    assert summarise(results) == summarise(random.sample(results, len(results)))


def test_text_cannot_steer_a_terminal_or_a_ci_log():
    assert (
        printable("\x1b]0;x\x07\r\u202e\n::error::a ##[group]")
        == "\\x1b]0;x\\x07\\r\\u202e\n: :error::a # #[group]"
    )
