"""The parts of the frameworks' formats that need no framework."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

import pytest_vf as vf
from pytest_vf.agents.agent import Agent
from pytest_vf.dialects.dialect import Request
from pytest_vf.errors import Fault, Stopped
from pytest_vf.formats.driving import WhileInUse, drive
from pytest_vf.formats.inspect_ai import Inspect
from pytest_vf.formats.inspect_ai.scores import read_scores
from pytest_vf.formats.lm_eval import LmEval
from pytest_vf.formats.verifiers import Verifiers
from pytest_vf.tasks.foreign import SelfDrivenTask
from support.episodes import play
from support.model_server import error


def scores(**values):
    return {name: SimpleNamespace(value=value, explanation=None) for name, value in values.items()}


@pytest.mark.parametrize(
    ("value", "number"), [("C", 1), ("P", 0.5), ("I", 0), ("N", 0), ("Yes", 1), (False, 0), ("0.25", 0.25)]
)
def test_an_inspect_score_is_the_number_that_inspect_takes(value, number):
    assert read_scores(scores(one=value), None) == (number, None, {"one": number})


@pytest.mark.parametrize("value", ["perhaps", float("nan"), [1, 0], None])
def test_what_is_no_number_is_no_score(value):
    with pytest.raises(Fault, match="no score"):
        read_scores(scores(one=value, two=1), None)


def test_the_reward_comes_first_among_several_scores():
    given = scores(a="C", b={"x": 0, "y": 0.5, "note": "text"})
    firsts = [read_scores(given, key)[0] for key in (None, "b", "b.y")]
    assert (firsts, read_scores(given, None)[2]) == ([1, 0, 0.5], {"a": 1, "b.x": 0, "b.y": 0.5})
    with pytest.raises(Fault, match="no score for c"):
        read_scores(given, "c")


@pytest.mark.parametrize(
    ("kind", "name", "text", "found"),
    [
        (
            Inspect,
            "a.py",
            "@task\ndef one(): ...\n@inspect_ai.task(name='x')\ndef two(): ...",
            ["one", "two"],
        ),
        (Inspect, "a.py", "@my_task\ndef one(): ...", []),
        (Verifiers, "a.py", "import verifiers\ndef load_environment(): ...", ["a"]),
        (Verifiers, "pack/a.py", "import verifiers\ndef load_environment(): ...", ["a"]),
        (Verifiers, "pack/a.py", "import verifiers.v1 as vf\nclass A(vf.Taskset[B, C]): ...", ["pack"]),
        (Verifiers, "a.py", "import pytest_vf as vf\nclass A(vf.Taskset): ...", []),
        (LmEval, "a.yaml", "\ufefftask: one\r\n", ["a"]),
        (LmEval, "a.yaml", "group: all\ntask:\n  - one", []),
    ],
)
def test_a_file_is_recognised_without_importing_it(tmp_path, kind, name, text, found):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/__init__.py").touch()
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert list(kind.sources_in(tmp_path / name)) == found


async def test_a_shared_thing_is_open_once_while_it_is_used_and_closed_before_it_opens_again():
    events = []

    @asynccontextmanager
    async def opening():
        events.append("open")
        yield len(events)
        await asyncio.sleep(0.01)
        events.append("close")

    async def use(after=0):
        await asyncio.sleep(after)
        async with shared.use() as value:
            return value

    shared = WhileInUse(opening)
    assert await asyncio.gather(use(), use(), use(after=0.005)) == [1, 1, 3]
    assert events == ["open", "close"] * 2


class Stubborn(SelfDrivenTask):
    """Swallows whatever goes wrong, as many frameworks do."""

    answers: int = 0

    async def run(self, episode, agent: Agent, judge: Agent):
        async def work(main, other):
            for caller in (main, main, *[other] * (self.prompt == "judged")):
                try:
                    await caller.call(Request([vf.Message(role="user", content="Hi.")]))
                    self.answers += 1
                except (Exception, Stopped):
                    pass

        await drive(work, episode, agent, judge)

    @vf.reward
    def reward(self):
        return self.answers / 2


async def test_a_framework_is_scored_after_a_limit_and_never_after_a_fault(model):
    limited = await play(Stubborn(prompt="x"), model, limits={"max_turns": 1})
    assert (limited.reward, [trace.stop_condition for trace in limited.traces]) == (0.5, ["max_turns"])
    unjudged = await play(Stubborn(prompt="judged"), model)
    assert (unjudged.error.kind, "agents.judge.model" in unjudged.error.message) == ("judge", True)
    model.script = lambda call: error(500)
    assert (await play(Stubborn(prompt="x"), model, provider={"retries": 0})).error.kind == "provider"
