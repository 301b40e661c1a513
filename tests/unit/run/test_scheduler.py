import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.config.settings import Config
from pytest_vf.run.protocol import Ask, Begin, Drop, Ended, Grant, Spent, Stop, WindDown, decode, encode
from pytest_vf.run.scheduler import Scheduler


class Inbox:
    """A worker that only listens."""

    def __init__(self, scheduler):
        self.messages, self._scheduler = [], scheduler
        scheduler.attach(self, Begin({}))

    def __call__(self, message):
        self.messages.append(message)

    def ask(self, names, cell=0, **more):
        for name in names:
            self._scheduler.ask(self, Ask(name, cell, **more))

    def got(self, kind=Grant):
        return "".join(message.name for message in self.messages if isinstance(message, kind))


def scheduled(**settings):
    scheduler = Scheduler(Config(**settings))
    return scheduler, Inbox(scheduler)


def test_one_cap_holds_over_all_workers_and_the_first_to_ask_is_served_first():
    scheduler, one = scheduled(concurrency=2)
    other = Inbox(scheduler)
    one.ask("ab")
    other.ask("c")
    one.ask("d")
    assert (one.got(), other.got()) == ("ab", "")
    scheduler.release("a")
    assert (one.got(), other.got()) == ("ab", "c")


def test_waiting_for_a_sandbox_holds_up_no_plain_job():
    scheduler, worker = scheduled(concurrency=3, sandboxes=1)
    worker.ask("AB", holds_sandbox=True)
    worker.ask("c")
    assert worker.got() == "Ac"
    scheduler.release("A")
    assert worker.got() == "AcB"


def test_a_job_that_leaves_the_queue_takes_no_slot():
    scheduler, worker = scheduled(concurrency=1)
    worker.ask("abc")
    scheduler.release("b")
    scheduler.release("a")
    assert worker.got() == "ac"


def test_a_suspect_runs_alone():
    scheduler, worker = scheduled(concurrency=4)
    scheduler.suspects.add("S")
    worker.ask("aS")
    scheduler.release("a")
    worker.ask("b")
    assert worker.got() == "aS"
    scheduler.release("S")
    assert worker.got() == "aSb"


def test_a_line_starts_in_its_order_however_it_is_asked_for():
    scheduler, worker = scheduled()
    scheduler.keep_in_order("abcd")
    worker.ask("db")
    assert worker.got() == ""
    worker.ask("a")
    scheduler.release("c")  # as when it is skipped
    assert worker.got() == "abd"


def test_closing_a_cell_or_an_image_drops_only_its_jobs():
    scheduler, worker = scheduled()
    scheduler.close(0)
    scheduler.close(1, "broken")
    worker.ask("a")
    worker.ask("b", cell=1, image="broken")
    worker.ask("c", cell=1, image="fine")
    assert (worker.got(Drop), worker.got()) == ("ab", "c")


def test_a_dead_workers_slots_go_to_the_others():
    scheduler, dead = scheduled(concurrency=2)
    alive = Inbox(scheduler)
    dead.ask("abc")
    alive.ask("de")
    assert scheduler.evict(dead) == ["a", "b"]
    assert (dead.got(), alive.got()) == ("ab", "de")


def test_a_spent_budget_winds_down_every_worker_even_a_later_one():
    scheduler, worker = scheduled(budget_tokens=10)
    worker.ask("ab")
    scheduler.spend(Spent("a", "m", 10, None))
    scheduler.release("a", scored=True)
    assert (worker.got(), worker.messages[-1], Inbox(scheduler).messages) == ("a", WindDown(), [WindDown()])
    scheduler.stop("Another reason.")
    assert (worker.messages[-1], scheduler.stop_reason) == (Stop(), "The budget of 10 tokens is spent.")


def test_a_group_waits_for_all_its_slots_and_is_not_overtaken():
    scheduler, worker = scheduled(concurrency=4)
    worker.ask("ab")
    worker.ask("G", slots=3)
    worker.ask("cd")
    assert worker.got() == "ab"
    scheduler.release("a")
    assert worker.got() == "abG"
    scheduler.release("G")
    assert worker.got() == "abGcd"


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 3), st.integers(1, 3)), max_size=60),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_no_cap_is_passed_and_every_job_gets_its_turn(steps, concurrency, sandboxes):
    scheduler, worker = scheduled(concurrency=concurrency, sandboxes=sandboxes)
    boxed, slots, released = {}, {}, set()

    def running():
        names = [m.name for m in worker.messages if isinstance(m, Grant) and m.name not in released]
        assert sum(slots[name] for name in names) <= concurrency
        assert sum(boxed[name] * slots[name] for name in names) <= sandboxes
        return names

    def release(names):
        for name in names:
            released.add(name)
            scheduler.release(name)

    for number, (holds_sandbox, ending, group) in enumerate(steps):
        boxed[name := str(number)] = holds_sandbox
        slots[name] = min(group, concurrency, sandboxes if holds_sandbox else group)
        worker.ask([name], holds_sandbox=holds_sandbox, slots=slots[name])
        release(running()[ending : ending + 1])
    while running():
        release(running()[:1])
    assert released == set(boxed)


@pytest.mark.parametrize("message", [Ask("a", 1, "image", True), Ended("a", True, ("{}",)), Stop()])
def test_a_message_crosses_processes_as_plain_values(message):
    assert decode(encode(message)) == message
