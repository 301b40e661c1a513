from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.run.slots import Need, Slots


@given(st.lists(st.sampled_from(Need), max_size=20), st.integers(1, 5), st.integers(1, 3), st.randoms())
def test_every_episode_gets_a_slot_and_no_cap_is_passed(needs, concurrency, sandboxes, random):
    slots, running, granted = Slots(concurrency, sandboxes), [], 0
    for name, need in enumerate(needs):
        slots.ask(name, "worker", need)
    while running := running + [name for name, _ in slots.grants()]:
        kinds = [needs[name] for name in running]
        assert len(running) <= (1 if Need.ALONE in kinds else concurrency)
        assert kinds.count(Need.SANDBOX) <= sandboxes
        slots.release(running.pop(random.randrange(len(running))))
        granted += 1
    assert granted == len(needs)
