"""The workload, for verifiers. A harness in its own process spares it a program for each episode."""

import aiohttp
import verifiers.v1 as vf
from verifiers.v1.runtimes import ProgramResult

__all__ = ["Echoes", "InProcess"]


class Echo(vf.Task[vf.TaskData]):
    @vf.reward(weight=1.0)
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.prompt)


class Size(vf.TasksetConfig):
    episodes: int = 1


class Echoes(vf.Taskset[Echo, Size]):
    def load(self):
        return [Echo(vf.TaskData(prompt=str(n)), self.config.task) for n in range(self.config.episodes)]


class InProcess(vf.Harness[vf.HarnessConfig]):
    EXECUTES_CODE = NEEDS_CONTAINER = False
    client = None

    async def launch(self, ctx, trace, runtime, endpoint, secret, mcp_urls, data):
        InProcess.client = InProcess.client or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        body = {"model": ctx.model, "messages": [{"role": "user", "content": data.prompt}]}
        headers = {"Authorization": f"Bearer {secret}"}
        async with self.client.post(f"{endpoint}/chat/completions", json=body, headers=headers) as reply:
            return ProgramResult(int(reply.status != 200), await reply.text(), "")
