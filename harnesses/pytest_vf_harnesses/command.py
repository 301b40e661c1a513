"""Any program, told where the model is by the variables that the OpenAI and Anthropic SDKs read."""

import shlex
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

import pytest_vf as vf

Words = Annotated[
    list[str], Field(min_length=1), BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)
]
"""A command, as a list of words or as one string that a shell would split."""
_LONGEST_ARGUMENT = 100_000  # Linux refuses one over 128 KiB
_APP = "app"
"""The model under which the program chooses its own."""


class Command(vf.Harness):
    runs_commands = True
    names_its_models = True

    command: Words
    """`{prompt}` and `{model}` are replaced. The prompt is on stdin too."""
    path: Path | None = None
    """A folder of the host that holds the program. By default, the first file that the command names."""
    reply: Literal["model", "stdout"] = "model"
    """What is scored: the model's last message, or all that the program prints."""
    tools: bool = False
    """Whether the program takes the task's tools from the MCP server at `VF_MCP_URL`."""

    def can(self, feature: str) -> bool:
        return feature == "tools" and self.tools

    async def install(self, platform: vf.Platform) -> Path | None:
        if self._program and not self._program.exists():
            raise vf.Fault("harness", f"harnesses.command.path does not exist: {self._program}", fatal=True)
        return self._program

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        if session.model == _APP and any("{model}" in word for word in self.command):
            raise vf.Fault(
                "harness", "The command has {model}, so it needs a model other than app.", fatal=True
            )
        origin, key = await session.endpoint()
        session.impose_system_prompt()
        prompt = messages[-1].text
        file = f"{session.runtime.scratch}/prompt-{session.number}"
        await session.runtime.write(file, prompt)
        words = [self._inside(word, session).replace("{model}", session.model) for word in self.command]
        words = [word.replace("{prompt}", prompt) for word in words]
        if any(len(word.encode(errors="replace")) > _LONGEST_ARGUMENT for word in words):
            raise vf.Fault("harness", "The prompt is too long for an argument. Read it from stdin.")
        env = sdk_variables(origin, key, session.model)
        env["PYTHONUNBUFFERED"] = "1"  # or a program that is killed at a limit would leave an empty log
        if url := await session.mcp_url():
            env["VF_MCP_URL"] = url
        result = await session.launch(["sh", "-c", 'exec "$@" < "$0"', file, *words], env)
        if self.reply == "stdout":
            session.conclude(result.stdout.strip())

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The words of the command that are relative paths of the host's files."""
        words = (word for word in self.command if len(word) < 256 and not word.startswith("/"))
        return {word: Path(word).absolute() for word in words if Path(word).is_file()}

    @cached_property
    def _program(self) -> Path | None:
        """The host's file or folder that the sandbox gets."""
        if self.path:
            return self.path.expanduser().absolute()
        return next(iter(self._files.values()), None)

    def _inside(self, word: str, session: vf.Session) -> str:
        """Return a word of the command, with a file of the program named by its path in the sandbox."""
        file = self._files.get(word)
        if file and self._program and session.program and file.is_relative_to(self._program):
            return str(session.program / file.relative_to(self._program))
        return word


def sdk_variables(origin: str, key: str, model: str) -> dict[str, str]:
    """Return the variables that point the makers' SDKs at our server."""
    env = {"OPENAI_BASE_URL": f"{origin}/v1", "OPENAI_API_BASE": f"{origin}/v1", "ANTHROPIC_BASE_URL": origin}
    env["GOOGLE_GEMINI_BASE_URL"] = origin
    for maker in ("OPENAI", "ANTHROPIC", "GEMINI"):
        env[f"{maker}_API_KEY"] = key
        if model != _APP:
            env[f"{maker}_MODEL"] = model
    return env
