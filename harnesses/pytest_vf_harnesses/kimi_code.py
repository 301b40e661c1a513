"""Moonshot's Kimi Code, over ACP, since its own flags take no image and no long prompt."""

from pathlib import PurePosixPath

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.bundles import Bundle, Bundled

_ENV = {
    "KIMI_MODEL_PROVIDER_TYPE": "openai",
    "KIMI_DISABLE_TELEMETRY": "1",
    "KIMI_CODE_NO_AUTO_UPDATE": "1",
    "KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": "1",  # retries are the pipeline's
}


class KimiCode(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    bundle = Bundle("npm", "@moonshot-ai/kimi-code", "2.1.0")

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"kimi-{session.number}")
        await session.install_skills(home / "skills")
        model = {
            "KIMI_MODEL_NAME": session.model,
            "KIMI_MODEL_API_KEY": key,
            "KIMI_MODEL_BASE_URL": f"{origin}/v1",
        }
        env = _ENV | model | {"KIMI_CODE_HOME": str(home)}
        await take_turn(session, messages[-1], [*self.launcher(session, "kimi"), "acp"], env)
