"""Alibaba's Qwen Code, over ACP, since its own flags take each `@word` of a prompt for a file."""

import json
from pathlib import PurePosixPath
from typing import Any

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.bundles import Bundle, Bundled
from pytest_vf_harnesses.prompt_files import PAST_ANY_PROXY, after_steps, copying_from_home

_DAY = 86_400_000
_GIVING_UP = ("Model stream ended with empty response text.", "LOOP_DETECTED")
"""Its errors after several empty replies, and after a model has gone in circles."""
_SETTINGS: dict[str, Any] = {
    "general": {"enableAutoUpdate": False, "preventSystemSleep": False},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False, "enableAutoSkill": False},
    "ui": {"enableFollowupSuggestions": False},
    "experimental": {"emitToolUseSummaries": False, "cron": False, "artifact": False},
    "agents": {"crossSessionMessaging": False},
    "tools": {"disabled": ["web_fetch", "web_search", "ask_user_question"]},
}
_ENV = {
    "QWEN_CODE_NO_RELAUNCH": "1",
    "QWEN_CODE_DISABLE_PRECONNECT": "1",
    "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",
    "QWEN_DISABLE_AUTO_TITLE": "1",
    "QWEN_SANDBOX": "false",
    "QWEN_TELEMETRY_ENABLED": "false",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "QWEN_STREAM_IDLE_TIMEOUT_MS": "0",
    "QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS": "3600000",
}


class QwenCode(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (r"(?<=Today's date is ).*", r"(?m)(?<=^Process Group PGID: )\d+")
    bundle = Bundle("npm", "@qwen-code/qwen-code", "0.24.4")

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"qwen-{session.number}")
        # Retries and timeouts are the pipeline's.
        calls = {"maxRetries": 0, "timeout": _DAY, "modalities": {"image": True}}
        model = {
            "id": session.model,
            "baseUrl": f"{origin}/v1",
            "envKey": "VF_KEY",
            "generationConfig": calls,
        }
        servers = {}
        if url := await session.mcp_url():
            servers[session.mcp_name] = {"httpUrl": url, "timeout": _DAY, "alwaysLoadTools": True}
        settings = _SETTINGS | {"modelProviders": {"openai": [model]}, "mcpServers": servers}
        await session.runtime.write(home / "settings.json", json.dumps(settings))
        await session.install_skills(home / "skills")
        env = {
            "VF_KEY": key,
            "QWEN_HOME": str(home),
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(home / "settings.json"),  # these win over the project's
        }
        steps = [
            PAST_ANY_PROXY,
            copying_from_home(session, ".qwen/skills/*", home / "skills"),
            copying_from_home(session, ".qwen/QWEN.md", home),
        ]
        argv = [*self.launcher(session, "qwen"), "--acp", "--yolo", "--auth-type=openai"]
        argv.append(f"--model={session.model}")
        argv = after_steps(steps, argv)
        await take_turn(
            session, messages[-1], argv, _ENV | env, offers_tools=False, blames_the_model=_GIVING_UP
        )
