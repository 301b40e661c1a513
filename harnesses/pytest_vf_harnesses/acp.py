"""Any program that speaks the Agent Client Protocol on its stdin and stdout."""

import re
from collections.abc import Collection, Mapping, Sequence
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
        if self.path is None:
            return None
        return await in_thread(self.path.expanduser().resolve, strict=True)

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        origin, key = await session.endpoint()
        home = f"{session.runtime.scratch}/acp-{session.number}"
        await session.runtime.write(f"{home}/.keep", "")
        values = {
            "path": session.program,
            "home": home,
            "base_url": f"{origin}/v1",
            "api_key": key,
            "model": session.model,
        }

        def filled(value: Any) -> Any:
            if isinstance(value, str):
                return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1]) or found[0], value)
            if isinstance(value, dict):
                return {name: filled(inner) for name, inner in value.items()}
            return value

        argv = [filled(word) for word in self.command]
        env = sdk_variables(origin, key, session.model) | filled(self.env)
        await take_turn(session, messages[-1], argv, env, filled(self.session_meta))


async def take_turn(
    session: vf.Session,
    message: vf.Message,
    argv: Sequence[str],
    env: Mapping[str, str],
    meta: Mapping[str, Any] | None = None,
    *,
    offers_tools: bool = True,
    blames_the_model: Collection[str] = (),
) -> None:
    """Play one turn with an ACP program. The first turn starts it, as `argv`.

    Without `offers_tools`, the program's own settings must name the server of the task's tools.
    `blames_the_model` has the program's own words for the errors with which it gives up on a model. The work
    so far is then scored.
    """
    session.impose_system_prompt()
    client = await once(import_module, "pytest_vf_harnesses.acp_client")  # its SDK is slow to import
    await client.take_turn(session, message, argv, env, meta or {}, offers_tools, blames_the_model)
