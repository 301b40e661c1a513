"""The pi coding agent."""

import json
from pathlib import PurePosixPath
from shlex import join, quote

import pytest_vf as vf
from pytest_vf_harnesses.bundles import Bundle, Bundled
from pytest_vf_harnesses.prompt_files import copying_from_home, image_files

_INSTRUCTIONS = ".pi/agent/AGENTS.md .pi/agent/CLAUDE.md .pi/agent/SYSTEM.md .pi/agent/APPEND_SYSTEM.md"


class Pi(Bundled):
    supports = frozenset({"images", "turns", "tools", "skills"})
    bundle = Bundle("npm", "@earendil-works/pi-coding-agent", "1.10.0")

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = PurePosixPath(session.runtime.scratch, f"pi-{session.number}")
        model = {"id": "model", "input": ["text", "image"]}
        provider = {
            "baseUrl": f"{origin}/v1",
            "api": "openai-completions",
            "apiKey": "$VF_KEY",
            "models": [model],
        }
        servers = {}
        if url := await session.mcp_url():
            servers[session.mcp_name] = {"url": url, "exposure": "direct"}
        texts = {
            "models.json": json.dumps({"providers": {"vf": provider}}),
            "mcp.json": json.dumps({"mcpServers": servers}),
            # Retries and timeouts are the pipeline's.
            "settings.json": json.dumps({"retry": {"enabled": False}, "httpIdleTimeoutMs": 0}),
            "prompt": messages[-1].text,
            "system": session.system_prompt or "",
        }
        images = image_files(messages[-1], home / f"image-{session.turn}")
        files = [vf.Entry.of_text(home / name, text) for name, text in texts.items()]
        await session.runtime.put(files + images)
        await session.install_skills(home / "skills")
        command = self.launcher(session, "pi")
        command += ["--print", "--no-approve", "--provider", "vf", "--model", "model"]
        if session.system_prompt:
            command += ["--append-system-prompt", str(home / "system")]
        if session.turn:
            command.append("--continue")
        command += [f"@{image.path}" for image in images]
        env = {"PI_CODING_AGENT_DIR": str(home), "PI_OFFLINE": "1", "PI_TELEMETRY": "0", "VF_KEY": key}
        steps = [
            copying_from_home(session, ".pi/agent/skills/*", home / "skills"),
            copying_from_home(session, _INSTRUCTIONS, home),
            f"exec {join(command)} < {quote(str(home / 'prompt'))}",
        ]
        await session.launch(" && ".join(steps), env)
