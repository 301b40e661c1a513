"""Any program that speaks the Agent Client Protocol on its stdin and stdout."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import in_thread, once
from pytest_vf_harnesses.command import Words, sdk_variables


class Acp(vf.Harness):
    runs_commands = True
    supports = frozenset({"images", "turns", "tools"})

    command: Words
    env: dict[str, str] = {}
    """Here and in `command`, `{path}`, `{home}`, `{base_url}`, `{api_key}` and `{model}` are replaced."""
    session_meta: dict[str, Any] = {}
    """Sent as `_meta` when the session opens. Its texts are filled in too."""
    path: Path | None = None
    """A file or folder of the host that holds the program, unless the image does."""

    async def install(self, platform: vf.Platform) -> Path | None:
        return self.path and await in_thread(Path.resolve, self.path.expanduser(), True)

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = f"{session.runtime.scratch}/acp-{session.number}"
        await session.runtime.write(f"{home}/.keep", "")
        values = {"path": session.program, "home": home, "base_url": f"{origin}/v1", "api_key": key}
        values["model"] = session.model

        def filled(text: Any) -> Any:
            if not isinstance(text, str):
                return {key: filled(inner) for key, inner in text.items()} if isinstance(text, dict) else text
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1]) or found[0], text)

        env = sdk_variables(origin, key, session.model) | {
            name: filled(text) for name, text in self.env.items()
        }
        await take_turn(
            session, messages[-1], list(map(filled, self.command)), env, filled(self.session_meta)
        )


async def take_turn(
    session: vf.Session,
    message: vf.Message,
    argv: Sequence[str],
    env: Mapping[str, str],
    meta: Mapping[str, Any] | None = None,
) -> None:
    session.impose_system_prompt()
    client = await once(import_module, "pytest_vf_harnesses.acp_client")  # its SDK is slow to import
    await client.take_turn(session, message, argv, env, meta or {})
