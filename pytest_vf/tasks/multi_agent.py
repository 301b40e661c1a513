"""Ready-made ways for several agents to play an episode. Call them from a task's `run`."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from functools import wraps
from typing import ParamSpec, TypeVar

from pytest_vf.agents.agent import Agent
from pytest_vf.agents.prompts import Prompt, text_of
from pytest_vf.errors import Fault
from pytest_vf.grading.asking import Material, Reply, ask_for_verdict
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.tools import has_tools

P = ParamSpec("P")
T = TypeVar("T")
_END = "[END]"
_USER = (
    "You play a person who is talking to an assistant. Write only what that person would type, briefly. "
    "Invent no facts. Once your goal is met or cannot be, reply with {end} alone.\n\nWho you are:\n{persona}"
)
_EMPTY_FOLDER = "rm -rf -- ./* ./.[!.]* ./..?*"


def _only_in_a_task(play: Callable[P, T]) -> Callable[P, T]:
    """Refuse a call that is not from a task's `run`. A sync test would drop the coroutine, and pass."""

    @wraps(play)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True
        given = inspect.signature(play).bind(*args, **kwargs).arguments
        if type(given["agent"]) is not Agent:
            raise TypeError(
                f"vf.{play.__name__} is for the `run` method of a task, and needs its `agent`."
                " To simulate a user in an eval test, ask for the fixture `simulated_user`."
            )
        return play(*args, **kwargs)

    return checked


async def user_messages(
    user: Agent, persona: str, opening: Prompt | None = None
) -> AsyncGenerator[Prompt | None, str | None]:
    """Yield what a simulated user says, and None once it is content. Send it each reply."""
    system_prompt = _USER.format(end=_END, persona=persona)
    if began := text_of(opening):
        system_prompt += f"\n\nYou began with:\n{began}"
    async with user.chat(system_prompt=system_prompt) as person:
        message = opening or (await person.say("Hello. How can I help?")).replace(_END, "")
        while not person.trace.truncated and (not isinstance(message, str) or message.strip()):
            reply = yield message
            message = await person.say(reply or "(no answer)")
            if _END in message and not person.trace.truncated:
                yield None
    # The agent must not be scored on a talk that its partner broke off.
    raise Fault("task", f"The simulated {person.trace.agent} said nothing, or was cut short by a limit.")


@_only_in_a_task
async def simulate_user(task: Task, agent: Agent, user: Agent, persona: str, *, max_turns: int = 10) -> Trace:
    """Let `user` talk with `agent` until it is content. If the task has no prompt, the user opens."""
    async with agent.chat() as chat, aclosing(user_messages(user, persona, task.prompt)) as said:
        reply = None
        for _ in range(max_turns):
            message = await said.asend(reply)
            if message is None:
                break
            reply = await chat.say(message)
    return chat.trace


@_only_in_a_task
async def best_of(n: int, task: Task, agent: Agent, judge: Agent) -> Trace:
    """Play the task `n` times side by side, and give the trace whose last reply `judge` prefers.

    An agent that runs commands plays each in a copy of its working folder, and the winner's is copied back.
    """
    if n < 1 or has_tools(task):
        raise ValueError(
            "best_of needs an n of 1 or more, and a task without tools, whose state they would share"
        )
    home = agent.runtime
    async with AsyncExitStack() as stack:
        copies = [agent] * n
        if home:
            copies = [agent.within(await stack.enter_async_context(home.fresh("."))) for _ in range(n)]
        traces = []
        for outcome in await asyncio.gather(*(copy.run(task) for copy in copies), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            traces.append(outcome)
        best = await _preferred(judge, task, [trace.last_reply for trace in traces])
        winner = copies[best].runtime
        if home and winner:
            await home.run(_EMPTY_FOLDER)
            await winner.copy_to(home, ".")
    return traces[best]


async def _preferred(judge: Agent, task: Task, replies: list[str]) -> int:
    if len(set(replies)) == 1:
        return 0
    answers = {f"answer_{number}": Reply(reply) for number, reply in enumerate(replies, 1)}
    material = Material(question=task.prompt or None, **answers)
    ask = "Which answer is best? Give its number."
    choices = [str(number + 1) for number in range(len(replies))]
    verdict, _ = await ask_for_verdict(judge, material, ask, choices)
    return int(verdict) - 1
