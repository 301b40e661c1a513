import pytest

from pytest_vf.config.rules import Rules
from pytest_vf.verdict.early import EarlyTest
from support.cells import cell_of, judged
from support.simulation import played

EARLY = Rules(baseline="old", early_stop=True)


def gate_of(cell, old=None, **rules):
    [gate] = judged([cell], old and [old], **rules).gates
    return gate


def losing(lost, tasks=200, **fields):
    return cell_of([0] * lost + [1] * (tasks - lost), **fields)


def test_no_rule_gives_no_gate():
    assert judged([losing(0)]).gates == []


@pytest.mark.parametrize(
    ("lost", "verdict", "fails"), [(0, "pass", False), (3, "inconclusive", False), (20, "regressed", True)]
)
def test_a_baseline_verdict(lost, verdict, fails):
    gate = gate_of(losing(lost), losing(0))
    assert (gate.kind, gate.verdict, gate.fails, gate.paired) == ("baseline", verdict, fails, 200)
    assert (gate.lost_tasks, gate.gained) == ([f"t{n}" for n in range(lost)], 0)
    assert gate.ci[0] < gate.delta == -lost / 200 < gate.ci[1]


def test_inconclusive_can_fail_and_says_what_would_decide():
    gate = gate_of(losing(0, 10), losing(0, 10), gate={"inconclusive": "fail"})
    assert (gate.verdict, gate.fails) == ("inconclusive", True)
    assert "tasks like these would decide it" in gate.reason


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        (cell_of([None] + [1] * 199), "1 of 200 episodes ended in an error"),
        (losing(0, 199, missing=1), "1 selected episode skipped"),
        (losing(0, 179), "Only 179 of the baseline's 200 tasks pair"),
        (losing(0, hashes={f"t{n}": "new" for n in range(21)}, chosen=True), "Only 179 of"),
        (losing(0, 1, hashes={"t0": "new"}), "No task pairs"),
    ],
)
def test_an_incomplete_run_fails_with_its_cause(cell, cause):
    gate = gate_of(cell, losing(0))
    assert (gate.verdict, gate.fails) == ("incomplete", True)
    assert cause in gate.reason


def test_a_cell_that_the_baseline_lacks_is_incomplete():
    [gate] = judged([losing(0)], []).gates
    assert (gate.verdict, gate.reason) == ("incomplete", "No cell of the baseline pairs with this.")


def test_a_chosen_part_needs_no_coverage_of_the_rest():
    assert gate_of(losing(0, 150, partial=True, chosen=True), losing(0)).verdict == "pass"


@pytest.mark.parametrize(("allowed", "paired"), [(False, 199), (True, 200)])
def test_a_changed_task_pairs_only_if_allowed(allowed, paired):
    gate = gate_of(losing(0, hashes={"t3": "new"}), losing(0), gate={"allow_changed": allowed})
    assert (gate.paired, gate.changed_tasks) == (paired, ["t3"])


def test_new_errors_count_at_their_worst_and_old_ones_not_at_all():
    gate = gate_of(cell_of([None] + [1] * 19), cell_of([1] * 19 + [None]), gate={"max_error_rate": 0.05})
    assert (gate.paired, gate.lost_tasks) == (19, ["t0"])


@pytest.mark.parametrize(("lost", "levels"), [(0, [0.025, 0.025]), (50, [0.025, 0.05])])
def test_cells_share_alpha(lost, levels):
    cells = [losing(lost, taskset="A"), losing(0, taskset="B")]
    olds = [losing(0, taskset=name) for name in "AB"]
    assert [gate.alpha for gate in judged(cells, olds).gates] == levels


@pytest.mark.parametrize(("floor", "verdict"), [(0.7, "pass"), (0.71, "failed")])
def test_a_floor(floor, verdict):
    gate = gate_of(losing(3, 10), min_reward=floor)
    assert (gate.kind, gate.verdict, gate.value, gate.limit) == ("min_reward", verdict, 0.7, floor)


def test_a_floor_counts_tolerated_errors_at_their_worst():
    gate = gate_of(cell_of([1, None]), min_reward=0.9, gate={"max_error_rate": 0.5})
    assert (gate.verdict, gate.value) == ("failed", 0.5)


@pytest.mark.parametrize(("chosen", "verdict"), [(False, "incomplete"), (True, "pass")])
def test_a_floor_judges_a_part_only_if_it_was_chosen(chosen, verdict):
    assert gate_of(cell_of([1], partial=True, chosen=chosen), min_reward=1).verdict == verdict


@pytest.mark.parametrize(
    ("kind", "value"), [("max_mean_tokens", 50), ("max_mean_cost", 0.25), ("max_median_latency", 3)]
)
def test_a_ceiling(kind, value):
    cell = cell_of([1, 0], usage={"input_tokens": 60, "output_tokens": 40, "cost": 0.5}, latency=3)
    gates = [gate_of(cell, gate={kind: limit}) for limit in (value, value * 0.99)]
    assert [(g.kind, g.value, g.verdict) for g in gates] == [(kind, value, "pass"), (kind, value, "failed")]


@pytest.mark.parametrize("usage", [None, {"input_tokens": 1, "output_tokens": 1}])
def test_an_unknown_cost_is_not_a_pass(usage):
    gate = gate_of(cell_of([1], usage=usage), gate={"max_mean_cost": 1})
    assert (gate.verdict, gate.reason) == ("incomplete", "The mean cost is unknown.")


@pytest.mark.parametrize(("last", "verdict"), [(1, "pass"), (0.9, "failed"), (None, "incomplete")])
def test_strict(last, verdict):
    assert gate_of(cell_of([1, last], partial=True), strict=True).verdict == verdict


def gains(*rewards, **settings):
    cells = [cell_of(row, variant=f"v{n}") for n, row in enumerate(rewards)]
    return judged(cells, gate={"min_gain": 0.1, **settings}).gates


def test_each_variant_must_gain_on_the_control():
    gates = gains([0] * 50, [1] * 50, [1] * 6 + [0] * 44)
    assert [(g.variant, g.verdict, g.value, g.alpha) for g in gates] == [
        ("v1", "pass", 1, 0.025),
        ("v2", "failed", 0.12, 0.025),
    ]


def test_the_controls_errors_are_no_gain():
    [gate] = gains([None] * 50, [1] * 50, max_error_rate=1)
    assert (gate.verdict, gate.value) == ("failed", 0)


def test_a_gain_needs_a_control():
    assert [gate.verdict for gate in gains([1] * 50)] == ["incomplete"]


@pytest.mark.parametrize(("old", "new", "verdict"), [(1, 0, "regressed"), (0, 1, "pass")])
def test_a_clear_difference_is_decided_early(old, new, verdict):
    [gate] = played([[new]] * 200, cell_of([old] * 200), early_stop=True)
    assert (gate.verdict, gate.stopped_early, gate.alpha) == (verdict, True, pytest.approx(0.01))
    assert gate.paired < 20


def test_an_undecided_early_test_leaves_the_rest_of_alpha():
    [gate] = played([[1]] * 20, losing(0, 20), early_stop=True)
    assert (gate.stopped_early, gate.alpha) == (False, pytest.approx(0.04))


def test_errors_and_a_floor_prevent_an_early_end():
    assert not played([[1]] * 200, losing(200), early_stop=True, min_reward=0.5)[0].stopped_early
    assert not played([[None]] * 200, losing(0), early_stop=True)[0].stopped_early


def test_the_early_test_takes_tasks_in_their_planned_order():
    tasks = [f"t{n}" for n in range(50)]
    test = EarlyTest(tasks, dict.fromkeys(tasks, 1), EARLY, ((0, 1), 1), alpha=0.01)
    for task in reversed(tasks[1:]):
        test.add(task, 0)
    assert not test.decided
    test.add("t0", 0)
    assert test.decided
    assert list(test.by_task) == tasks[: len(test.by_task)]
