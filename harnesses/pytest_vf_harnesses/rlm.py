"""Prime Intellect's nano-rlm, over ACP. Its model works in an IPython kernel."""

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.supplied import Supplied


class Rlm(Supplied):
    supports = frozenset({"turns"})
    executable = "rlm"
    interpreter = "python"

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        # Some versions read only these variables.
        env = {
            "RLM_HOME": f"{session.runtime.scratch}/rlm-{session.number}",
            "RLM_BASE_URL": f"{origin}/v1",
            "RLM_API_KEY": key,
            "RLM_MODEL": session.model,
            "RLM_SDK_MAX_RETRIES": "0",  # retries are the pipeline's
        }
        # Others read only this, and refuse it if a field is missing or unknown.
        runtime: dict[str, object] = {
            "session_id": "vf",
            "model": session.model,
            "provider": {"base_url": f"{origin}/v1", "api_key": key, "max_retries": 0},
            "policy": {},
            "system_prompt_path": None,
            "append_to_system_prompt": None,
            "skills": [],
            "kernel_env": await _variables(session.runtime),
            "search_api_key": None,
        }
        command = [*await self.launcher(session), "--acp"]
        await take_turn(session, messages[-1], command, env, {"ai.prime.rlm/runtime-v1": runtime})


async def _variables(runtime: vf.Runtime) -> dict[str, str]:
    """Return the sandbox's variables. The task's commands need them, and the kernel inherits only a few."""
    listed = await runtime.run(["env", "-0"])
    return dict(entry.split("=", 1) for entry in listed.stdout.split("\0") if "=" in entry)
