"""Harbor's verifiers, Harbor's validator and Phoenix read what we write."""

import json
import os
import subprocess
from pathlib import Path

import httpx2
import pytest

from pytest_vf.cli import main
from pytest_vf.report.atif import for_a_verifier
from support import sandboxes
from support.exported import delegating, varied, write_run
from support.harbor import runners
from support.harbor.cases import Case, checks, step
from support.project import REPO, wait_until
from support.servers import listening

FILE = "/logs/agent/trajectory.json"
# Phoenix would listen for gRPC on every address, and has no setting against that.
SERVE_PHOENIX = """
import sys
from unittest.mock import MagicMock
import phoenix.server.app
from phoenix.server.main import main
phoenix.server.app.GrpcServer = MagicMock()
sys.argv[1:] = ["serve", "--host=127.0.0.1", f"--port={sys.argv[1]}"]
main()
"""
UPLOAD_ATIF = """
import json, pathlib, sys
from phoenix.client import Client
from phoenix.client.helpers.atif import upload_atif_trajectories_as_spans as upload
found = [json.loads(file.read_text()) for file in pathlib.Path(sys.argv[2]).glob("*/*.json")]
print(upload(Client(base_url=sys.argv[1]), found, project_name="atif")["total_queued"])
"""


def ran(*commands):
    """Give a condition that holds if the trajectory has just these commands."""
    found = "[c['arguments']['command'] for s in t['steps'] for c in s.get('tool_calls', [])]"
    return f'python3 -c "import json; t = json.load(open({FILE!r})); assert {found} == {list(commands)}"'


def test_a_harbor_verifier_reads_the_trajectory(project, model):
    forge = f"echo forged > {FILE}"
    link = "mkdir /tmp/a; rm -r /logs/agent; ln -s /tmp/a /logs/agent"
    closed = 'environment.network_mode = "no-network"\n'
    separate = f'{closed}verifier.environment_mode = "separate"\nartifacts = ["{FILE}"]'
    steps = {
        **step("a", checks(own=ran("echo a")), "echo a"),
        **step("b", checks(own=ran("echo b")), "echo b"),
    }
    cases = {
        "forged": Case(checks(ours=ran(forge)), forge, closed),
        "linked": Case(checks(ours=ran(link), untouched="[ ! -e /tmp/a/trajectory.json ]"), link, closed),
        "separate": Case(checks(ours=ran("true")), toml=separate),
        "steps": Case(toml=f'{closed}[[steps]]\nname = "a"\n[[steps]]\nname = "b"', files=steps),
        "solution": Case(checks(its_own=f"grep forged {FILE}"), forge, closed, player="solution"),
    }
    sandboxes.engine()
    runners.build_image()
    outcomes = runners.under_ours(project, model, cases)
    assert {name: outcome.details for name, outcome in outcomes.items() if outcome.reward != 1} == {}
    assert outcomes.keys() == cases.keys()


@pytest.mark.large_install("harbor")
def test_harbor_validates_each_trajectory(tmp_path):
    tools = os.environ.get("HARBOR_TOOLS") or pytest.skip("HARBOR_TOOLS names no folder with harbor")
    runs = [write_run(tmp_path / "run", varied()), *REPO.glob("tests/stored/*/run")]
    for number, run in enumerate(runs):
        assert main(["export", str(run), "--as=atif", f"--out={tmp_path / str(number)}"]) == 0
    for name, data in for_a_verifier(delegating(), "bash").items():
        file = tmp_path / "logs/agent" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    files = list(tmp_path.glob("*/*/trajectory*.json"))
    assert len(files) > 5
    script = """if True:
        import sys
        from harbor.utils.trajectory_validator import TrajectoryValidator
        validator = TrajectoryValidator()
        for file in sys.argv[1:]:
            assert validator.validate(file), (file, validator.get_errors())
    """
    env = {"HOME": str(tmp_path), "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run([Path(tools, "python"), "-c", script, *files], env=env, check=True)


@pytest.mark.large_install("phoenix")
def test_phoenix_takes_both_formats(tmp_path):
    python = os.environ.get("PHOENIX_PYTHON") or pytest.skip("PHOENIX_PYTHON names no Python with Phoenix")
    run = write_run(tmp_path / "run", varied())
    env = {
        "HOME": str(tmp_path),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    with listening(python, "-c", SERVE_PHOENIX, env=env) as (origin, _):

        def spans_in(project):
            response = httpx2.get(f"{origin}/v1/projects/{project}/spans")
            return response.json()["data"] if response.is_success else []

        assert main(["export", run, "--as=otlp", f"--endpoint={origin}/not/here"]) == 4
        assert main(["export", run, "--as=otlp", f"--endpoint={origin}"]) == 0
        wait_until(lambda: len(spans_in("default")) == 26)
        spans = spans_in("default")
        assert main(["export", run, "--as=atif", f"--out={tmp_path / 'atif'}"]) == 0
        queued = int(subprocess.check_output([python, "-c", UPLOAD_ATIF, origin, tmp_path / "atif"], env=env))
        wait_until(lambda: len(spans_in("atif")) == queued)
        assert "One pixel." in json.dumps(spans_in("atif"))
    kinds = {span["name"].split()[0]: span["span_kind"] for span in spans}
    assert kinds.items() >= {"chat": "LLM", "execute_tool": "TOOL", "invoke_agent": "AGENT"}.items()
    chats = [span["attributes"] for span in spans if span["span_kind"] == "LLM"]
    assert {chat["llm.token_count.prompt"] for chat in chats} == {10}
    scores = [
        event["attributes"]["gen_ai.evaluation.score.value"] for span in spans for event in span["events"]
    ]
    assert scores == [1, 1, 1]
    failed = {span["status_message"] for span in spans if span["status_code"] == "ERROR"}
    assert failed == {"No image.", "No such file."}
