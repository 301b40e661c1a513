"""opencode, over ACP, since its own `run` would make the first request without the task's tools."""

import json
from pathlib import PurePosixPath
from shlex import join, quote
from typing import Any

import pytest_vf as vf
from pytest_vf_harnesses.acp import take_turn
from pytest_vf_harnesses.bundles import Bundle, Bundled
from pytest_vf_harnesses.prompt_files import after_steps, copying_from_home

_SYSTEM, _MACHINE = vf.Platform.of_host()
# The package `@opencode/cli` would fetch three builds of 240 MB, and needs its install script to choose one.
_PACKAGE = f"@opencode/cli-{_SYSTEM}-{'x64-baseline' if _MACHINE == 'x86_64' else 'arm64'}"
_OPENINGS = 12
"""How often it is asked for a session. It refuses after 5 s, which is too soon on a busy machine."""
_CONFIG: dict[str, Any] = {
    "model": "vf/model",
    "enabled_providers": ["vf"],
    "update": "disable",
    "share": "disabled",
    "snapshots": False,
    "agents": {"title": {"disabled": True}, "summary": {"disabled": True}},
    "permissions": [
        {"action": tool, "resource": "*", "effect": "deny"} for tool in ("webfetch", "websearch", "question")
    ],
}
_ENV = {
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "",
}


class Opencode(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (r"(?<=Today's date: ).*",)
    bundle = Bundle("npm", _PACKAGE, "2.2.5", tools=("ripgrep",))

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"opencode-{session.number}")
        own = home / "config"
        provider = {
            "env": ["VF_KEY"],
            "package": "@opencode/ai/providers/openai-compatible",
            # Timeouts are the pipeline's.
            "settings": {"baseURL": f"{origin}/v1", "headerTimeout": False, "chunkTimeout": False},
            "models": {"model": {"modelID": session.model}},
        }
        servers = {}
        if url := await session.mcp_url():
            # It names a tool SERVER_TOOL, so this gives the names that other programs give.
            server = {"type": "remote", "url": url, "codemode": False, "timeout": {"execution": 86_400_000}}
            servers[f"mcp__{session.mcp_name}_"] = server
        config = _CONFIG | {"providers": {"vf": provider}, "mcp": {"servers": servers}}
        await session.install_skills(own / "skills")
        env = {
            "VF_KEY": key,
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "OPENCODE_CONFIG_DIR": str(own),
            "XDG_DATA_HOME": str(home / "data"),
            "XDG_STATE_HOME": str(home / "state"),
        }
        steps = [
            copying_from_home(session, ".config/opencode/skills/*", own / "skills"),
            copying_from_home(session, ".config/opencode/AGENTS.md", own),
            # Its search tools would download ripgrep. The bundle's other programs stay off the PATH.
            join(["mkdir", "-p", f"{home}/bin"]),
            join(["ln", "-s", f"{session.program}/bin/rg", f"{home}/bin"]),
            f'export PATH="$PATH":{quote(f"{home}/bin")}',
        ]
        folder = session.program if self.path else f"{session.program}/lib/node_modules/{_PACKAGE}"
        argv = after_steps(steps, [f"{folder}/bin/opencode", "acp"])
        for tries_left in reversed(range(_OPENINGS)):
            try:
                await take_turn(session, messages[-1], argv, _ENV | env, offers_tools=False)
                return
            except vf.Fault as fault:
                is_starting = "ServiceUnavailableError" in str(fault) and not session.state.is_open
                if not (is_starting and tries_left):
                    raise
