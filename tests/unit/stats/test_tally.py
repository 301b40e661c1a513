import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.records.episode import Cell, Episode, Score, TaskRecord, Timing
from pytest_vf.stats.tally import Tally
from pytest_vf.text import printable
from support.cells import judged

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


def test_the_95th_percentile_sees_the_slow_episodes_that_the_median_hides():
    tally = Tally(CELL, 40, False, (0, 1), "scorer")
    for n in range(40):
        record, timing = TaskRecord(id=str(n), hash="h", data={}), Timing(run=2.1 if n < 14 else 0.4)
        tally.add(Episode(**CELL._asdict(), task=record, rollout=0, reward=1, status="solved", timing=timing))
    gates = judged([tally.summary()], gate={"max_median_latency": 1.5, "max_p95_latency": 1.5}).gates
    assert [(gate.verdict, gate.value) for gate in gates] == [("pass", 0.4), ("failed", 2.1)]


def test_a_score_that_a_failed_test_did_not_reach_counts_as_0():
    tally = Tally(cell := CELL._replace(harness="pytest"), 4, False, (0, 1), "scorer")
    for task, function, parts in [
        ("a", "test_one", {"passed": 1, "polite": 1}),
        ("b", "test_one", {"passed": 0}),
        ("c", "test_one", {"passed": 1}),
        ("d", "test_other", {"passed": 0}),
    ]:
        record = TaskRecord(id=task, hash="h", data={"tags": [function]})
        rewards = {name: Score(score=score, weight=1) for name, score in parts.items()}
        ending = {"reward": parts["passed"], "status": "solved" if parts["passed"] else "unsolved"}
        tally.add(Episode(**cell._asdict(), task=record, rollout=0, rewards=rewards, **ending))
    assert tally.summary().rewards == {"passed": 0.5, "polite": 0.5}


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
