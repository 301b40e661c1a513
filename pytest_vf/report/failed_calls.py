"""Tells whether a tool call failed, from what its result declares.

Only some APIs have a flag for that. Over the others, an agent's shell tool writes the exit code into the
result, in a form and at a place of its own. No other word of an output counts.
"""

import re

from pytest_vf.records.messages import Message

_CODE = r"(-?\d+)"
_EXIT_CODES = {
    "bash": rf"^\[(?:exit code {_CODE}|killed after \S+ s)\]\Z",
    "claude_code": rf"\AExit code {_CODE}$",
    "codex": rf"\A(?:Chunk ID: .*\n)?Wall time: .*\nProcess exited with code {_CODE}$",
    "gemini_cli": rf"^Exit Code: {_CODE}(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*"
    r"\n</untrusted_context>\Z",
    "kimi_code": r"\A(?:Wall time: .*\n)?<system>ERROR: "
    rf"(?:(?s:.*)^Command failed with exit code: {_CODE}\.$)?",
    "mini_swe_agent": rf'\A\{{\s*"returncode": {_CODE},',
    "opencode": rf"^Exited with code {_CODE}\Z",
    "openhands": rf"^\[Command finished with exit code {_CODE}\]\Z",
    "pi": rf"^Command exited with code {_CODE}\Z",
    "qwen_code": rf"^Exit Code: {_CODE}\nSignal: .*\nProcess Group PGID: .*\Z",
}
"""By harness. Each pattern is anchored at the start or the end of the result, where the agent's own text is.

A match without a code is a failure of another kind, such as a timeout.
"""


def failure_of(result: Message, harness: str) -> str | None:
    """Return how a tool's result says that the call failed, such as "exit code 1", or None if it does not."""
    pattern = _EXIT_CODES.get(harness)
    found = re.search(pattern, result.text, re.MULTILINE) if pattern else None
    if found and found[1] is None:
        return "failed"
    if found and found[1] != "0":
        return f"exit code {found[1]}"
    return "failed" if result.is_error else None
