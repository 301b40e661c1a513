"""An app's own calls get the same reading of endings and tool uses as ours, live, cached and replayed."""

from support.sdk_replies import built

TESTS = """
import anthropic, openai, pytest
import pytest_vf as vf
from google import genai

pytestmark = pytest.mark.vf_eval

def ask_claude(prompt):
    user = [{"role": "user", "content": prompt}]
    anthropic.Anthropic().messages.create(model="small", max_tokens=9, messages=user)

def test_mcp(trace):
    openai.OpenAI().responses.create(model="small", input="mcp")
    assert vf.check.tools(trace, [("drop", {"n": 1})], arguments="subset").value == 1
    assert vf.check.tools(trace, forbidden="drop").value == 0

def test_continued(trace):
    with genai.Client() as client:
        reply = client.models.generate_content(model="small", contents="long")
    assert reply.text == trace.last_reply == "one two"
    assert (len(trace.branches), trace.truncated) == (1, False)

def test_fault():
    ask_claude("fault")

def test_retried_after_a_side_effect():
    ask_claude("twice")
    ask_claude("twice")
"""
MCP = {"type": "mcp_call", "id": "i", "name": "drop", "arguments": '{"n": 1, "m": 2}', "server_label": "crm"}
USE = {"type": "mcp_tool_use", "id": "s", "name": "drop", "input": {}, "server_name": "crm"}


def test_an_apps_replies_are_classed_and_only_usable_ones_are_cached(project, provider):
    timeouts = [built("messages", [USE], "server_timeout")]

    def reply(call):
        if call.dialect == "responses":
            return built("responses", [MCP])
        if call.dialect == "messages" and call.prompt == "fault":
            return built("messages", [{"type": "text", "text": "x"}], "schema_enforcement_failed")
        if call.dialect == "messages":
            return timeouts.pop() if timeouts else "ok"
        if "continuationToken" in call.body:
            return built("gemini", [{"text": "e two"}])
        return built(
            "gemini", {"content": {"parts": [{"text": "on"}]}, "continuationToken": "QQ=="}, "CONTINUATION"
        )

    provider.script = reply
    project.write("test_app.py", TESTS)
    live = project.run("--vf-cache=cache", code=1)
    errors = {name for name, episode in live.by_task.items() if episode["error"]}
    assert errors == {"test_fault", "test_retried_after_a_side_effect"}
    assert "schema_enforcement_failed" not in "".join(
        path.read_text() for path in (project.path / "cache").rglob("*.json")
    )

    sent = len(provider.calls)
    usable = ("-k", "mcp or continued")
    project.run(*usable, "--vf-cache=cache", "--vf-cache-mode=offline")
    project.run(*usable, f"--vf-model=replay:{live.folder}")
    assert len(provider.calls) == sent

    # An earlier release cached any ending.
    [path] = [path for path in (project.path / "cache").rglob("*.json") if "mcp_call" in path.read_text()]
    path.write_text(path.read_text().replace('"completed"', '"cancelled"'))
    project.run("-k", "mcp", "--vf-cache=cache")
    assert len(provider.calls) == sent + 1
    assert "cancelled" not in path.read_text()
