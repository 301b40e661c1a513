"""Poolside's pool, over ACP."""

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.supplied import Supplied


class Pool(Supplied):
    supports = frozenset({"turns"})
    executable = "pool"

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = f"{session.runtime.scratch}/pool-{session.number}"
        env = {
            "POOLSIDE_STANDALONE_BASE_URL": f"{origin}/v1",
            "POOLSIDE_STANDALONE_MODEL": session.model,
            "POOLSIDE_API_KEY": key,
            "XDG_CONFIG_HOME": f"{home}/config",
            "XDG_STATE_HOME": f"{home}/state",
        }
        # The runtime is the sandbox.
        command = [*await self.launcher(session), "acp", "--sandbox", "disabled"]
        await take_turn(session, messages[-1], command, env)
