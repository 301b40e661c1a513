"""The benchmark's parts still work. What they measure is asserted nowhere, except for sizes."""

from benchmarks.speed import contenders
from benchmarks.speed.measuring import Trial
from benchmarks.speed.targets import TURNS


def test_the_bare_client_makes_the_same_calls(model, tmp_path):
    bodies = []
    model.script = lambda call: bodies.append(call.body) or call.prompt
    for play in (contenders.bare, contenders.ours):
        play(Trial(tmp_path), model, 3, 1)
    assert (len(bodies), bodies[:3]) == (6, bodies[3:])


def test_a_record_grows_linearly_with_its_turns(model, tmp_path):
    sizes = []
    for turns in (100, 200):
        (trial := Trial(tmp_path)).play(model, 1, task=TURNS.format(turns=turns))
        sizes.append(trial.records.stat().st_size)
    assert 1.9 < sizes[1] / sizes[0] < 2.1
