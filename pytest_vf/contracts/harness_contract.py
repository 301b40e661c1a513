"""The tests that every harness must pass."""

import asyncio
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import pytest

from pytest_vf.agents.registry import harness_class
from pytest_vf.config.settings import Config
from pytest_vf.contracts.scripted import Reply, Step, scripted_model
from pytest_vf.contracts.tasks import Censored, Counter, Done, Hurried, Touch, Twice, red_square
from pytest_vf.episode.context import Shared
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.play import play_job
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json, Message
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

F = TypeVar("F")
_AWKWARD = "Begin {{ x }} \"'$(x)`\\ \xe9\U0001f600 " + "word " * 60_000 + "end."


class Played(NamedTuple):
    """An episode, and what the scripted model saw of it."""

    episode: Episode
    requests: list[Json]
    """The bodies that the model got."""

    @property
    def result(self) -> object:
        return self.episode.error or self.episode.status

    def tool_results(self, number: int) -> list[str]:
        messages = (message for message in self.requests[number]["messages"] if message["role"] == "tool")
        return [Message(role="tool", content=message["content"]).text for message in messages]


class Play(Protocol):
    def __call__(self, task: Task, *steps: Step, **config: object) -> Played: ...


def _needs(*features: str) -> Callable[[F], F]:
    """Mark a test that is left out for a harness which lacks one of these features."""

    def mark(test: F) -> F:
        vars(test)["needs"] = set(features)
        return test

    return mark


class HarnessContract:
    """The tests of a harness, to be subclassed. Those of what the harness does not support are left out.

    class TestMine(HarnessContract):
        harness = "mine"
        shell_tool = ("bash", "command")
    """

    harness: ClassVar[str]
    """The name of its entry point."""
    runtime: ClassVar[str] = "docker"
    shell_tool: ClassVar[tuple[str, str] | None] = None
    """The tool with which the model runs a command, and that tool's parameter."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """The features that it supports, but in a way that these tests cannot drive."""

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "harness"):
            return
        features = set(harness_class(cls.harness).supports)
        if cls.shell_tool:
            features.add("shell")
        features -= set(cls.lacks)
        for name, test in vars(HarnessContract).items():
            if not getattr(test, "needs", set()) <= features:
                setattr(cls, name, None)

    @pytest.fixture
    def run_config(self) -> dict[str, Any]:
        """Override it to give config keys, such as `runtimes` and `harnesses`."""
        return {}

    @pytest.fixture
    def play(self, run_config: dict[str, Any]) -> Play:
        async def play(task: Task, steps: tuple[Step, ...], keys: dict[str, object]) -> Played:
            shared = Shared()
            requests: list[Json] = []
            async with scripted_model(steps, requests) as url:
                config = Config.model_validate({**run_config, "base_url": url, **keys})
                cell = Cell("Contract", "scripted", self.harness, self.runtime, None)
                job = Job(ResolvedCell(cell, config, Taskset(name="Contract")), task, (0,))
                try:
                    return Played((await play_job(shared, job, {})).episodes[0], requests)
                finally:
                    await shared.close()

        return lambda task, *steps, **keys: asyncio.run(play(task, steps, keys))

    def _shell(self, *commands: str) -> Reply:
        assert self.shell_tool
        tool, parameter = self.shell_tool
        return Reply(calls=[(tool, {parameter: command}) for command in commands])

    def test_a_system_prompt_and_a_long_prompt_arrive(self, play: Play) -> None:
        system = 'Speak "plainly".\n\\ \x7f \U0001f600'
        played = play(Done(prompt=_AWKWARD, system_prompt=system), "Done.")
        assert played.result == "solved"
        messages = played.requests[0]["messages"]
        first = messages[0]
        assert first["role"] == "system"
        assert system in first["content"]
        assert json.dumps(_AWKWARD)[1:-1] in json.dumps(messages)

    @_needs("images")
    def test_an_image_arrives(self, play: Play) -> None:
        content = [{"type": "text", "text": _AWKWARD}, red_square()]
        played = play(Done(prompt=[{"role": "user", "content": content}]), "Done.")
        assert played.result == "solved"
        assert "data:image/png;base64," in json.dumps(played.requests[0]["messages"])

    @pytest.mark.parametrize("prompt", ["/cost", "--help", "!ls"])
    def test_a_prompt_is_never_a_command(self, play: Play, prompt: str) -> None:
        played = play(Done(prompt=prompt), "Done.")
        assert played.result == "solved"
        assert prompt in json.dumps([m for m in played.requests[0]["messages"] if m["role"] != "system"])

    @_needs("shell")
    def test_commands_run_and_make_one_branch(self, play: Play) -> None:
        steps = self._shell("echo a > made; echo first", "echo second"), self._shell("echo b >> made")
        played = play(Touch(), *steps, "Done.")
        assert played.result == "solved"
        [branch] = played.episode.traces[0].branches
        results = {message.tool_call_id: message.text for message in branch if message.role == "tool"}
        assert "first" in results["call_0_0"]
        assert "second" in results["call_0_1"]
        assert len(results) == 3

    @_needs("turns")
    def test_a_chat_is_one_branch(self, play: Play) -> None:
        played = play(Twice(system_prompt="Be brief."), "First answer.", "Done.")
        assert played.result == "solved"
        [branch] = played.episode.traces[0].branches
        replies = [message.text for message in branch if message.role == "assistant"]
        assert replies == ["First answer.", "Done."]

    @_needs("shell")
    @pytest.mark.parametrize(("limit", "value"), [("max_turns", 2), ("max_tokens", 30), ("timeout", 600)])
    def test_a_limit_binds_and_the_work_so_far_is_scored(self, play: Play, limit: str, value: int) -> None:
        wait = self._shell("tail -f /dev/null" if limit == "timeout" else "true")
        task = Hurried(calls=2, used_by_then=value - 15) if limit == "timeout" else Touch()
        played = play(task, self._shell("printf 'a\\nb\\n' > made"), wait, limits={limit: value})
        [trace] = played.episode.traces
        assert (played.result, trace.stop_condition) == ("solved", limit)
        most = 3 if limit == "timeout" else 2  # Codex asks the model again after a command's first 10 s
        assert 2 <= len(trace.calls) == len(played.requests) <= most

    @_needs("shell")
    def test_the_model_is_told_of_a_bad_call(self, play: Play) -> None:
        assert self.shell_tool
        played = play(Done(), Reply(calls=[("no_such_tool", {}), (self.shell_tool[0], "{not json")]), "Done.")
        assert (played.result, len(played.tool_results(1))) == ("solved", 2)

    @_needs("shell")
    def test_a_model_that_goes_in_circles_is_scored(self, play: Play) -> None:
        """Some programs notice that and give up, which is the model's doing."""
        assert self.shell_tool
        played = play(Done(), Reply(calls=[(self.shell_tool[0], {})]), limits={"max_turns": 12})
        assert played.result == "unsolved"

    @pytest.mark.parametrize("reply", [Reply("Half an ans", cut_short=True), Reply("")], ids=["cut", "empty"])
    def test_a_poor_reply_is_scored(self, play: Play, reply: Reply) -> None:
        played = play(Done(), reply)
        assert (played.result, played.episode.traces[0].truncated) == ("unsolved", reply.cut_short)

    def test_a_providers_fault_is_never_scored(self, play: Play) -> None:
        episode, requests = play(Done(), Reply(status=400))
        assert (episode.error and episode.error.kind, episode.reward, len(requests)) == ("provider", None, 1)

    @_needs("shell")
    def test_the_agent_sees_no_key(self, play: Play, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("OPENAI_API_KEY", "sk-provider-key")
        search = "cat /proc/[0-9]*/environ /.vf/*/* /tmp/.vf/*/* | grep -a sk-provider; env"
        [seen] = play(Done(), self._shell(search), "Done.").tool_results(1)
        assert "PATH=" in seen
        assert "sk-provider-key" not in seen

    @_needs("tools")
    def test_a_tasks_tools_keep_state_give_images_and_may_raise(self, play: Play) -> None:
        steps = _calling(("add", {"n": 2}), ("add", {"n": 5})), _calling(("add", {"n": 0}), ("look", {}))
        played = play(Counter(), *steps, "Done.")
        assert (played.result, played.episode.state) == ("solved", {"total": 7})
        [trace] = played.episode.traces
        assert (len(trace.branches), trace.tool_errors) == (1, 1)
        assert "Add to the total." in json.dumps(played.requests[0]["tools"])
        assert "ZeroDivisionError" in json.dumps(played.requests[2]["messages"])
        assert "data:image/png;base64," in json.dumps(played.requests[2]["messages"])

    @_needs("tools")
    def test_a_fault_in_a_tool_is_never_scored(self, play: Play) -> None:
        episode = play(Counter(), _calling(("sink", {})), "Done.").episode
        assert (episode.error and episode.error.kind, episode.reward) == ("runtime", None)

    @_needs("tools")
    def test_intercepts_rewrite_both_ways_and_keep_one_branch(self, play: Play) -> None:
        played = play(Censored(), _calling(("add", {"n": 2}), ("add", {"n": 5})), "Done.")
        [trace] = played.episode.traces
        assert (played.result, trace.last_reply, len(trace.branches)) == ("solved", "DONE.", 1)
        original = trace.calls[-1].original
        assert original
        assert (original.text, played.tool_results(1)) == ("Done.", ["[hidden]"] * 2)

    @_needs("skills", "shell")
    def test_a_skill_is_offered_without_its_evals(self, play: Play, tmp_path: Path) -> None:
        skill = tmp_path / "knots"
        (skill / "evals").mkdir(parents=True)
        (skill / "SKILL.md").write_text("---\nname: knots\ndescription: Ties a bowline.\n---\nMake a loop.\n")
        (skill / "evals/evals.json").write_text("{}")
        played = play(
            Done(skills=[skill]), self._shell("find /.vf /tmp/.vf -path '*knots*' -type f"), "Done."
        )
        assert "Ties a bowline." in json.dumps(played.requests[0])
        [found] = played.tool_results(1)
        assert "knots/SKILL.md" in found
        assert "evals" not in found


def _calling(*calls: tuple[str, Json]) -> Step:
    """Return a step that calls the task's tools, by whatever names the harness has given them."""

    def step(request: Json) -> Reply:
        full_names = [tool["function"]["name"] for tool in request["tools"]]
        names = {name.split("__")[-1]: name for name in full_names}
        return Reply(calls=[(names[name], arguments) for name, arguments in calls])

    return step
