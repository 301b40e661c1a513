"""The tasks that the harness contract plays."""

import asyncio
import base64
import struct
import zlib

from pytest_vf.agents.agent import Agent, Chat
from pytest_vf.agents.prompts import Prompt
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.marks import intercept, reward, tool
from pytest_vf.tasks.task import Task


def red_square(side: int = 64) -> Json:
    """Return an image, as a part of a message."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack("!I", len(data)) + kind + data + struct.pack("!I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + b"\xff\0\0" * side) * side))
    png = base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}}


class Done(Task):
    prompt: Prompt = "Do the thing."

    @reward
    def said_done(self, trace: Trace) -> bool:
        return trace.last_reply == "Done."


class Twice(Done):
    async def run(self, agent: Agent) -> Trace:
        async with agent.chat() as chat:
            assert await chat.say("First question.") == "First answer."
            await chat.say("Second question.")
        return chat.trace


class Touch(Task):
    prompt: str = "Make the file."

    @reward
    async def made(self, runtime: Runtime) -> bool:
        return (await runtime.run("cat made")).stdout == "a\nb\n"


class Hurried(Touch):
    """Sets the agent's clock forward after some calls, so that a time limit cannot come before them."""

    calls: int
    used_by_then: float

    async def run(self, agent: Agent) -> None:
        async with agent.chat() as chat:
            hurrying = asyncio.create_task(self._hurry(chat))
            try:
                await chat.say(self.prompt)
            finally:
                hurrying.cancel()

    async def _hurry(self, chat: Chat) -> None:
        while len(chat.trace.calls) < self.calls:  # noqa: ASYNC110 (a trace has no event)
            await asyncio.sleep(0.05)
        clock = chat._pipeline.clock
        clock.add(self.used_by_then - clock.used)


class Counter(Task):
    prompt: str = "Count."
    total: int = 0

    @tool
    def add(self, n: int) -> int:
        """Add to the total."""
        self.total += 10 // n
        return self.total

    @tool
    def look(self) -> list[str | Json]:
        return ["A square.", red_square()]

    @tool
    def sink(self) -> None:
        raise Fault("runtime", "gone")

    @reward
    def seven(self, trace: Trace) -> bool:
        return self.total == 7 and trace.tool_calls[0].name == "add"


class Censored(Counter):
    @intercept
    def hide(self, request: Request) -> None:
        for message in request.messages:
            if message.role == "tool":
                message.content = "[hidden]"

    @intercept
    def shout(self, response: Response) -> None:
        response.message.content = response.message.text.upper() or None
