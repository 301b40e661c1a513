"""Google's Gemini CLI, over ACP, since its own flags take each `@word` of a prompt for a file."""

import json
import re
from pathlib import PurePosixPath
from typing import Any

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.bundles import Bundle, Bundled
from pytest_vf_harnesses.prompt_files import PAST_ANY_PROXY, after_steps, copying_from_home

_DAY = 86_400_000
# Its own topP and topK are only Gemini's defaults, and other makers refuse them.
_SAMPLING = {"base": {"temperature": 0}, "chat-base": {"thinkingConfig": {"includeThoughts": True}}}
_ALIASES = {name: {"modelConfig": {"generateContentConfig": keys}} for name, keys in _SAMPLING.items()}
_SETTINGS: dict[str, Any] = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    # Retries and timeouts are the pipeline's.
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
    "model": {"requestTimeoutMs": _DAY},
    "modelConfigs": {"customAliases": _ALIASES},
    "tools": {"exclude": ["google_web_search", "web_fetch"]},
    "advanced": {"ignoreLocalEnv": True},
}
_ENV = {
    "GEMINI_CLI_NO_RELAUNCH": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "GEMINI_SANDBOX": "false",
    "GEMINI_TELEMETRY_ENABLED": "false",
}


class GeminiCli(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (r"(?<=Today's date is ).*(?= \(formatted)", r"(?m)(?<=^Process Group PGID: )\d+")
    bundle = Bundle("npm", "@google/gemini-cli", "0.72.0")

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"gemini-{session.number}")
        own = home / ".gemini"
        servers = {}
        if url := await session.mcp_url():
            # It names a tool mcp_SERVER_TOOL, so this gives the names that other programs give.
            servers[f"_{session.mcp_name}_"] = {"httpUrl": f"{url}?structured", "timeout": _DAY}
        await session.runtime.write(own / "settings.json", json.dumps(_SETTINGS | {"mcpServers": servers}))
        await session.install_skills(own / "skills")
        env = {
            "GEMINI_API_KEY": key,
            "GOOGLE_GEMINI_BASE_URL": origin,
            "GEMINI_CLI_HOME": str(home),
            "GEMINI_CLI_SYSTEM_SETTINGS_PATH": str(own / "settings.json"),
            "GEMINI_CLI_SYSTEM_DEFAULTS_PATH": str(home / "none"),
        }
        steps = [
            PAST_ANY_PROXY,
            copying_from_home(session, ".agents/skills/* .gemini/skills/*", own / "skills"),
            copying_from_home(session, ".gemini/GEMINI.md", own),
        ]
        # The name chooses its prompt and tools, and goes into a URL's path.
        model = re.sub(r"[^\w.-]", "-", session.model.rpartition("/")[2])
        argv = [*self.launcher(session, "gemini"), "--acp", "--yolo", f"--model={model}"]
        message = messages[-1]
        if message.text.lstrip().startswith("$"):  # an invisible character keeps it from being a command
            message = vf.Message(role="user", content=[{"type": "text", "text": "\u2060"}, *message.parts])
        await take_turn(session, message, after_steps(steps, argv), _ENV | env, offers_tools=False)
