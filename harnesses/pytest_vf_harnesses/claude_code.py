"""Anthropic's Claude Code."""

import json
from pathlib import PurePosixPath
from shlex import join, quote
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import split_data_url
from pytest_vf_harnesses.programs import Packaged, Wheel
from pytest_vf_harnesses.prompt_files import copying_from_home, launch_with_texts

_ENV = {
    "IS_SANDBOX": "1",  # or it refuses to skip its permission prompts as root
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # so that no settings file can name another server
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_RETRIES": "0",  # retries and timeouts are the pipeline's
    "API_TIMEOUT_MS": "86400000",
    "MCP_TIMEOUT": "120000",
    "MCP_TOOL_TIMEOUT": "86400000",
    "CLAUDE_ENABLE_STREAM_WATCHDOG": "0",
}
_FLAGS = (
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--dangerously-skip-permissions",
    "--strict-mcp-config",
    "--disallowedTools=WebSearch,WebFetch",
)
# Without bash every command of the model fails, yet the program exits with 0: a score of 0 that is ours.
_NEEDS_BASH = (
    'command -v bash >/dev/null || { echo "Claude Code needs an image with bash and glibc." >&2; exit 127; }'
)


class ClaudeCode(Packaged):
    supports = frozenset({"images", "turns", "tools", "skills"})
    cache_ignore = (r"(?<=Today's date is )[\d-]+", r"(?<= - OS Version: ).*")
    wheel = Wheel(
        "claude-agent-sdk",
        "0.2.205",
        {
            ("linux", "x86_64"): "54c62ab2fca0ba1ecb5c6b90949e2bd67a0de24390534252a5170a984974ffa8",
            ("linux", "aarch64"): "c6e9fb6d6eac3a9b5486aac2e7f34ee13807b5022f869f77199752b62e2f1ade",
            ("darwin", "x86_64"): "fb5b4c846c4eed689276bf4971dacd98370640384d4079b747a36ddb6c471bc1",
            ("darwin", "aarch64"): "d444f2eb02c3af346aed5b34b4631778f4dca2527e5d670125b43efc876391da",
        },
        folder="claude_agent_sdk/_bundled",
        executable="claude",
    )

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"claude-{session.number}")
        parts = [part for part in messages[-1].parts if part["type"] != "text" or part["text"].strip()]
        prompt = {
            "type": "user",
            "message": {"role": "user", "content": [_block(part) for part in parts]},
            "client_composed": True,  # or it would run /commands and pull in @files
        }
        texts = {home / "prompt": json.dumps(prompt) + "\n", home / "system": session.system_prompt or ""}
        command = [self.executable(session), *_FLAGS, f"--model={session.model}"]
        if session.system_prompt:
            command.append(f"--append-system-prompt-file={home / 'system'}")
        if url := await session.mcp_url():
            servers = {session.mcp_name: {"type": "http", "url": url}}
            command.append("--mcp-config=" + json.dumps({"mcpServers": servers}))
        if session.turn:
            command.append("--continue")
        await session.install_skills(home / "skills")
        env = {"ANTHROPIC_BASE_URL": origin, "ANTHROPIC_API_KEY": key, "CLAUDE_CONFIG_DIR": str(home)}
        env |= {f"ANTHROPIC_DEFAULT_{size}_MODEL": session.model for size in ("HAIKU", "SONNET", "OPUS")}
        steps = [
            f"{{ {_NEEDS_BASH}; }}",
            copying_from_home(session, ".claude/skills/*", home / "skills"),
            f"exec {join(command)} < {quote(str(home / 'prompt'))}",
        ]
        await launch_with_texts(session, texts, " && ".join(steps), _ENV | env)


def _block(part: dict[str, Any]) -> dict[str, Any]:
    if part["type"] == "text":
        return {"type": "text", "text": part["text"]}
    if part["type"] != "image_url":
        raise vf.Fault("harness", f"Claude Code takes no content of type {part['type']}.")
    url = part["image_url"]["url"]
    if inline := split_data_url(url):
        media_type, data = inline
        return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
    return {"type": "image", "source": {"type": "url", "url": url}}
