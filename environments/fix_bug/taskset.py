"""Five small repositories, each with a bug for an agent to fix."""

import json
from pathlib import Path
from shlex import join

import pytest_vf as vf

HERE = Path(__file__).parent
SHELL_TOOLS = {
    "bash": ("bash", "command"),
    "codex": ("exec_command", "cmd"),
    "claude_code": ("Bash", "command"),
    "kimi_code": ("Bash", "command"),
    "pi": ("bash", "command"),
}


class Bug(vf.Task):
    system_prompt: str = "Fix the bug in the repository in your working folder. Hidden tests will check it."
    files: dict[str, str] = {}
    hidden_tests: dict[str, str]
    """Python expressions, and the repr that each must have."""
    fix: list[str]
    """A file, a piece of it, and what should stand there."""

    async def setup(self, runtime):
        for name, text in self.files.items():
            await runtime.write(name, text)

    async def solve(self, runtime):
        await runtime.run(self.fixing_command())

    @vf.reward
    async def tests_pass(self, runtime):
        # The expected values stay on the host, so nothing that the agent plants or prints can fake them.
        runner = f"{runtime.scratch}/evaluate.py"
        await runtime.upload(HERE / "evaluate.py", runner)
        if (await runtime.run("command -v python3")).exit_code in (1, 127):
            raise RuntimeError("the runtime has no python3")
        result = await runtime.run(["python3", "-I", runner, self.id, *self.hidden_tests], timeout=30)
        return result.stdout.splitlines()[-1:] == [json.dumps(list(self.hidden_tests.values()))]

    def fixing_command(self):
        script = "from sys import argv as a; s = open(a[1]).read().replace(*a[2:]); open(a[1], 'w').write(s)"
        return join(["python3", "-c", script, *self.fix])


class FixBug(vf.Taskset):
    harnesses: list[str] = ["bash"]
    default_recording: str = "reference"

    def load(self):
        for bug in Bug.from_file("bugs.jsonl"):
            bug.files = {
                path.name: path.read_text() for path in sorted((HERE / "repos" / bug.id).glob("*.py"))
            }
            yield bug

    def recordings(self):
        return {"reference": self.reference_fixes()}

    def reference_fixes(self):
        """A script, not a model: it applies each known fix through the harness's own shell tool."""
        for bug in self.load():
            for harness, (tool, parameter) in SHELL_TOOLS.items():
                call = {"function": {"name": tool, "arguments": {parameter: bug.fixing_command()}}}
                yield {"task": bug.id, "harness": harness, "replies": [{"tool_calls": [call]}, "Fixed."]}
