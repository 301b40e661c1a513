"""Harbor's Terminus 2, which works through a tmux terminal and calls no tools."""

from pathlib import PurePosixPath

import pytest_vf as vf
from pytest_vf_harnesses.bundles import Bundle, Bundled

# It is a library, which expects to be handed an environment. Here that is the sandbox around it.
_DRIVER = """
import asyncio, os, pathlib, shutil, sys
from harbor.agents.terminus_2 import Terminus2
from harbor.environments.base import ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.trial.paths import EnvironmentPaths

home, base_url = pathlib.Path(sys.argv[1]), sys.argv[2]
EnvironmentPaths.agent_dir = home

class Here:
    default_user, session_id = None, "vf"

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            "bash", "-c", command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=pipe, stderr=pipe
        )
        out, err = (data.decode(errors="replace") for data in await child.communicate())
        return ExecResult(stdout=out, stderr=err, return_code=child.returncode)

    async def is_dir(self, path, user=None):
        return os.path.isdir(path)

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, target_path)

async def main():
    options = {"api_key": os.environ.pop("VF_KEY"), "timeout": 86400}
    agent = Terminus2(
        logs_dir=home, model_name="openai/model", api_base=base_url, llm_kwargs=options,
        record_terminal_session=False, skills_dir=str(home / "skills"),
    )
    await agent.setup(Here())
    await agent.run((home / "prompt").read_text(encoding="utf-8"), Here(), AgentContext())

asyncio.run(main())
"""
_WITH_TMUX = 'PATH="$PATH:$0/bin" exec "$0/bin/python" -I "$@"'


class Terminus2(Bundled):
    supports = frozenset({"skills"})
    bundle = Bundle("pip", "harbor", "0.26.0", tools=("tmux",))

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        session.impose_system_prompt()
        home = f"{session.runtime.scratch}/terminus-{session.number}"
        await session.runtime.write(f"{home}/prompt", messages[-1].text)
        await session.install_skills(PurePosixPath(home, "skills"))
        env = {
            "VF_KEY": key,
            "TMUX_TMPDIR": home,
            "TERMINFO_DIRS": f"{session.program}/share/terminfo",
            "LANG": "C.UTF-8",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "HARBOR_TELEMETRY": "off",
        }
        await session.launch(
            ["sh", "-c", _WITH_TMUX, f"{session.program}", "-c", _DRIVER, home, f"{origin}/v1"], env
        )
