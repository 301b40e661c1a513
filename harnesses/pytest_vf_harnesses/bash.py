"""The smallest agent: a loop with a shell tool and an edit tool. The image needs only `sh`."""

import posixpath
from functools import partial
from shlex import quote

from pydantic import BaseModel, Field

import pytest_vf as vf
from pytest_vf.extend import Count, LocalTool, Seconds, clip

_SHELL = "Run a command with bash, or sh if there is none. Each call starts anew in the working folder."
_EDIT = (
    "Replace the one occurrence of `old` in a text file with `new`. Leave `old` empty to write a whole file."
)
_IN_BEST_SHELL = 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"'
_LONGEST_INLINE = 25_000
# Not runtime.read and write, which would get past the permissions of the sandbox's user.
_PRINT = """command -v cat >/dev/null && exec cat
while IFS= read -r line; do printf '%s\\n' "$line"; done; printf %s "$line" """


class Command(BaseModel):
    command: str


class Edit(BaseModel):
    path: str
    old: str = Field("", description="The exact text to replace")
    new: str


class Bash(vf.Harness):
    runs_commands = True
    supports = frozenset({"images", "history", "turns", "tools"})

    command_timeout: Seconds = 300
    max_output: Count = 16_000
    """The characters of a command's output that the model is shown."""

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        shell = LocalTool.typed("bash", _SHELL, Command, partial(self._shell, session.runtime))
        edit = LocalTool.typed("edit", _EDIT, Edit, partial(self._edit, session.runtime))
        await session.converse(messages, [shell, edit])

    async def _shell(self, runtime: vf.Runtime, call: Command) -> str:
        arguments = ["-c", call.command]
        if len(call.command) > _LONGEST_INLINE:
            script = f"{runtime.scratch}/command.sh"
            await runtime.write(script, call.command)
            arguments = [script]
        argv = ["sh", "-c", _IN_BEST_SHELL, "sh", *arguments]
        result = await runtime.run(argv, timeout=self.command_timeout)
        output = clip("\n".join(filter(None, [result.stdout, result.stderr])), self.max_output)
        if result.timed_out:
            return f"{output}\n[killed after {self.command_timeout:g} s]".lstrip()
        if result.exit_code:
            return f"{output}\n[exit code {result.exit_code}]".lstrip()
        return output or "[no output]"

    async def _edit(self, runtime: vf.Runtime, call: Edit) -> str:
        text = call.new
        if call.old:
            before = await self._output_of(runtime, f"{{ {_PRINT}; }} < {quote(call.path)}")
            if "\0" in before or "\ufffd" in before:
                raise vf.ToolError(f"{call.path} is not UTF-8 text")
            found = before.count(call.old)
            if found != 1:
                raise vf.ToolError(f"`old` occurs {found} times in {call.path}; it must occur once")
            text = before.replace(call.old, call.new)
        folder = quote(posixpath.dirname(call.path) or ".")
        await self._output_of(
            runtime, f"[ -d {folder} ] || mkdir -p -- {folder}; printf %s {quote(text)} > {quote(call.path)}"
        )
        return f"Wrote {call.path}."

    async def _output_of(self, runtime: vf.Runtime, command: str) -> str:
        """Run a command and return its output, or raise an error for the model to read."""
        result = await runtime.run(command, timeout=self.command_timeout)
        if result.truncated:
            raise vf.ToolError("the file is too large")
        if result.exit_code:
            raise vf.ToolError(result.stderr.strip() or "timed out")
        return result.stdout
