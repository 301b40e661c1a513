"""Ready-made ways for several agents to play an episode. Call them from a task's `run`."""

import asyncio
from contextlib import AsyncExitStack

from pytest_vf.agents.agent import Agent
from pytest_vf.agents.prompts import text_of
from pytest_vf.errors import Fault
from pytest_vf.grading.asking import Material, Reply, ask_for_verdict
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.tools import has_tools

_END = "[END]"
_USER = (
    "You play a person who is talking to an assistant. Write only what that person would type, briefly. "
    "Invent no facts. Once your goal is met or cannot be, reply with {end} alone.\n\nWho you are:\n{persona}"
)
_EMPTY_FOLDER = "rm -rf -- ./* ./.[!.]* ./..?*"


async def simulate_user(task: Task, agent: Agent, user: Agent, persona: str, *, max_turns: int = 10) -> Trace:
    """Let `user` talk with `agent` until it is content. If the task has no prompt, the user opens."""
    system_prompt = _USER.format(end=_END, persona=persona)
    if opening := text_of(task.prompt):
        system_prompt += f"\n\nYou began with:\n{opening}"
    async with agent.chat() as chat, user.chat(system_prompt=system_prompt) as person:
        message = task.prompt or (await person.say("Hello. How can I help?")).replace(_END, "")
        for turn in range(1, max_turns + 1):
            if person.trace.truncated or (isinstance(message, str) and not message.strip()):
                raise Fault("task", f"The simulated {person.trace.agent} said nothing, or was cut short.")
            reply = await chat.say(message)
            if turn == max_turns:
                break
            message = await person.say(reply or "(no answer)")
            if _END in message:
                break
    if person.trace.truncated:  # the agent must not be scored on a talk that its partner broke off
        raise Fault("task", f"The simulated {person.trace.agent} was cut short by a limit.")
    return chat.trace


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
