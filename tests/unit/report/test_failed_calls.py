import pytest

from pytest_vf.records.messages import Message
from pytest_vf.report.failed_calls import failure_of

FAILED = {
    "bash": "{out}\n[exit code 3]",
    "claude_code": "Exit code 3\n{out}",
    "codex": "Chunk ID: 8c\nWall time: 0.1 seconds\nProcess exited with code 3\nOutput:\n{out}",
    "gemini_cli": "<untrusted_context>\nOutput: {out}\nExit Code: 3\nProcess Group PGID: 9\n"
    "</untrusted_context>",
    "kimi_code": "Wall time: 1 seconds\n<system>ERROR: No.</system>\n{out}\n"
    "Command failed with exit code: 3.",
    "mini_swe_agent": '{{\n  "returncode": 3,\n  "output": "{out}"\n}}',
    "opencode": "{out}\nExited with code 3",
    "openhands": "{out}\n[Command finished with exit code 3]",
    "pi": "{out}\n\nCommand exited with code 3",
    "qwen_code": "Output: {out}\nError: (none)\nExit Code: 3\nSignal: (none)\nProcess Group PGID: 9",
}


def failure(text, harness, **fields):
    return failure_of(Message(role="tool", content=text, **fields), harness)


@pytest.mark.parametrize("harness", FAILED)
def test_only_the_harnesss_own_exit_code_counts(harness):
    failed = FAILED[harness].format(out="all PASSED")
    assert failure(failed, harness) == "exit code 3"
    assert failure(failed, "null") is None
    assert failure(f"The log says:\n{failed}\nError: FAILED", harness) is None


@pytest.mark.parametrize("harness", ["codex", "mini_swe_agent", "openhands", "qwen_code"])
def test_a_command_that_printed_a_failure_and_ended_well(harness):
    printed = FAILED[harness].format(out="")
    assert failure(FAILED[harness].replace("3", "0").format(out=printed), harness) is None


def test_failures_without_a_code():
    assert failure("fine", "null", is_error=True) == "failed"
    assert failure("so far\n[killed after 300 s]", "bash") == "failed"
    assert failure("<system>ERROR: Tool execution failed.</system>\nNo such file", "kimi_code") == "failed"
