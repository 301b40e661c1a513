import threading
from contextvars import ContextVar

from pytest_vf import threads


def test_no_call_waits_for_another_while_threads_come_and_go(monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.001)
    for size in [*range(1, 20)] * 5:
        everyone = threading.Barrier(size, timeout=30)
        calls = [threads.start_thread(everyone.wait) for _ in range(size)]
        assert sorted(call.result(30) for call in calls) == list(range(size))


def test_a_call_sees_its_callers_context_and_leaves_none_behind():
    variable = ContextVar("variable")
    variable.set("caller")
    for _ in range(20):
        assert threads.start_thread(variable.set, "hook").result(30).old_value == "caller"
