"""Prime Intellect's Prime Agent, over ACP. Its model works in an IPython kernel."""

import json
from pathlib import PurePosixPath

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.supplied import Supplied

# What Prime Agent 0.8.0 demands of its kernel's Python.
_MODULES = "ipykernel rlm requests httpx yaml tomli dotenv pandas numpy scipy bs4 lxml pydantic tyro"
_CHECK = """
import importlib.util, sys
missing = [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]
sys.exit(f"{sys.executable} lacks {', '.join(missing)}" if missing else print(sys.executable))
"""
_FIND_KERNEL = """
venv=${PRIME_AGENT_KERNEL_VENV:-~/.prime/agent/kernel-venv}
exec "${0:-${PRIME_AGENT_KERNEL_PYTHON:-$venv/bin/python}}" -I -c "$@"
"""
_NO_KERNEL = (
    "Prime Agent has no Python for its kernel. "
    "Give it as `bin/python` in the harness's `path`, or as PRIME_AGENT_KERNEL_PYTHON in the image."
)
# Retries and timeouts are the pipeline's.
_SETTINGS = {"retry": {"enabled": False, "provider": {"maxRetries": 0, "timeoutMs": 86_400_000}}}


class PrimeAgent(Supplied):
    supports = frozenset({"images", "turns", "skills"})
    cache_ignore = (r"(?<=Conversation log: ).*",)
    executable = "prime-agent"
    interpreter = "node"

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"prime-{session.number}")
        command = await self.launcher(session)
        command += ["--mode", "acp", "--provider", "vf", "--model", "model", "--offline"]
        command += ["--daemon-socket", str(home / "socket")]  # or it would share a daemon with other agents
        provider = {
            "baseUrl": f"{origin}/v1",
            "api": "openai-completions",
            "apiKey": "VF_KEY",
            "models": [{"id": "model", "input": ["text", "image"]}],
        }
        await session.runtime.write(home / "models.json", json.dumps({"providers": {"vf": provider}}))
        await session.runtime.write(home / "settings.json", json.dumps(_SETTINGS))
        await session.install_skills(home / "skills")
        env = {
            "PRIME_AGENT_CODING_AGENT_DIR": str(home),
            "PRIME_AGENT_KERNEL_PYTHON": await self._kernel(session),
            "PRIME_AGENT_TELEMETRY": "0",
            "VF_KEY": key,
        }
        await take_turn(session, messages[-1], command, env)

    async def _kernel(self, session: vf.Session) -> str:
        """Return the Python for its kernel. Without one, every tool call would fail and the model score 0."""
        own = self.in_bin(session, "python") or ""
        found = await session.runtime.run(["sh", "-c", _FIND_KERNEL, own, _CHECK, *_MODULES.split()])
        if found.exit_code:
            raise vf.Fault("harness", f"{_NO_KERNEL}\n{found.stderr.strip()}")
        return found.stdout.strip()
