"""An OpenEnv server. Each episode is one WebSocket session, whose steps the agent takes as tool calls."""

import asyncio
import json
import random
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from pydantic import Field, PrivateAttr

from pytest_vf.agents.agent import Agent
from pytest_vf.config.secrets import public_url
from pytest_vf.config.tables import Count
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat
from pytest_vf.interception.toolbox import LocalTool, ToolError
from pytest_vf.models.certificates import certificates_for
from pytest_vf.records.messages import Json, Tool
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks import marks
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.tools import RemoteToolset

_SECONDS = 1800  # for a step, and for a free session
_PROMPT = "Use your tools to act in this environment until it is done."


class Session(RemoteToolset):
    """One episode's connection to the server, and the rewards that its steps have given."""

    url: str = Field(default="", exclude=True)
    reset: Json = Field(default={}, exclude=True)
    opening: Json = {}
    rewards: list[float] = []
    is_done: bool = False
    _socket: Any = PrivateAttr(None)
    _one_at_a_time: Any = PrivateAttr(None)

    async def connect(self, runtime: Runtime | None, stack: AsyncExitStack) -> list[LocalTool]:
        import aiohttp

        connector = aiohttp.TCPConnector(ssl=certificates_for(self.url))
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        self._one_at_a_time = asyncio.Lock()
        try:
            async with http.get(f"{self.url}/schema", raise_for_status=True) as reply:
                action = (await reply.json())["action"]
            async with asyncio.timeout(_SECONDS):
                opened = await self._open(http)
                while opened.get("code") == "CAPACITY_REACHED":
                    await self._socket.close()
                    await asyncio.sleep(random.SystemRandom().uniform(0.05, 0.5))
                    opened = await self._open(http)
        except (aiohttp.ClientError, KeyError, TimeoutError) as error:
            problem = f"{public_url(self.url)} does not answer as an OpenEnv server ({type(error).__name__})."
            raise Fault("task", f"{problem} Check taskset.server.", fatal=True) from None
        stack.push_async_callback(self._socket.close)
        self.opening = self._observation(opened)
        if "tool_name" not in action.get("properties", ()):
            action["properties"].pop("metadata", None)
            tool = Tool(
                name="step", description=action.get("description") or "Take an action.", parameters=action
            )
            return [LocalTool(tool, self._step)]
        listed = self._observation(await self._ask("step", {"type": "list_tools"}))["tools"]
        tools = (
            Tool(name=t["name"], description=t["description"], parameters=t["input_schema"]) for t in listed
        )
        return [LocalTool(tool, partial(self._call, tool.name)) for tool in tools]

    async def _open(self, http: Any) -> Json:
        self._socket = await http.ws_connect(f"{self.url}/ws", max_msg_size=0)
        return await self._ask("reset", self.reset)

    async def _call(self, tool: str, arguments: Json) -> str:
        return await self._step({"type": "call_tool", "tool_name": tool, "arguments": arguments})

    async def _step(self, action: Json) -> str:
        async with self._one_at_a_time:
            if self.is_done:
                raise ToolError("The episode is over.")
            answer = await self._ask("step", action)
            if answer.get("code") == "VALIDATION_ERROR":
                raise ToolError(json.dumps(answer.get("errors"), ensure_ascii=False))
            observation = self._observation(answer)
            if answer.get("reward") is not None:
                self.rewards.append(answer["reward"])
            self.is_done = bool(answer.get("done"))
            return json.dumps(observation, ensure_ascii=False)

    async def _ask(self, kind: str, data: Json) -> Json:
        try:
            with suppress(ConnectionError):  # a full server says so and hangs up
                await self._socket.send_json({"type": kind, "data": data})
            answer: Json = (await self._socket.receive_json(timeout=_SECONDS))["data"]
        except (TypeError, ValueError, TimeoutError):
            raise Fault("task", f"The OpenEnv server at {public_url(self.url)} gave no answer.") from None
        return answer

    def _observation(self, answer: Json) -> Json:
        if "observation" not in answer:
            raise Fault("task", f"The OpenEnv server failed: {answer.get('message')}")
        return {key: value for key, value in answer["observation"].items() if key != "metadata"}


class Game(Task):
    reset: Json
    session: Session = Session()

    async def run(self, agent: Agent) -> None:
        await agent.run(f"{self.prompt}\n\n{json.dumps(self.session.opening, ensure_ascii=False)}")

    @marks.stop
    def done(self) -> bool:
        return self.session.is_done

    @marks.reward
    @marks.versioned("openenv 1", reads=("session.rewards",))
    def reward(self) -> float:
        return sum(self.session.rewards)


class OpenEnv(FrameworkFormat):
    """The games of one server, each with a seed of its own. pytest's argument only names the taskset."""

    server: str | None = Field(None, exclude=True)
    prompt: str = _PROMPT
    size: Count = 100
    seed: int = 0
    args: Arguments = {}
    """The arguments of `reset`, apart from the seed."""

    def load(self) -> Iterator[Game]:
        url = (self.server or "").rstrip("/")
        if not url.startswith(("http://", "https://")):
            raise ConfigError("OpenEnv needs a server: --vf-set=taskset.server=http://HOST:PORT")
        for seed in range(self.seed, self.seed + self.size):
            game = Game(id=str(seed), prompt=self.prompt, reset={**self.args, "seed": seed})
            # Set past pydantic, so that it stays out of the hash.
            vars(game)["session"] = Session(url=url, reset=game.reset)
            yield game
