"""Ordinary tests of a service in another process. The one marker makes them an eval."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import pytest_vf as vf

pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")

pytestmark = pytest.mark.vf_eval(name="web_service")


@pytest.fixture(scope="session")
def service():
    """Start the service on a free port, and give its address. Under `-n`, each worker has its own."""
    # The SDK wants a key, even if the cache or another model gives every reply.
    env = {**os.environ, "OPENAI_API_KEY": os.environ.get("OPENAI_API_KEY") or "not-set"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "uvicorn", "service:app", f"--fd={listener.fileno()}"]
        process = subprocess.Popen(command, cwd=Path(__file__).parent, env=env, pass_fds=[listener.fileno()])
    with process:
        try:
            requests.get(f"{address}/health", timeout=60).raise_for_status()
            yield address
        finally:
            process.terminate()


def ask(url, text):
    response = requests.post(url, json={"text": text}, timeout=120)
    response.raise_for_status()
    return response


def test_an_order_on_its_way_is_not_refunded(service, trace):
    reply = ask(f"{service}/answer", "Where is my order A-17? I want my money back.").json()
    assert vf.check.tools(trace, ["lookup_order"], forbidden=["refund_order"])
    assert "Friday" in reply["text"]


def test_a_lost_order_is_refunded(service, trace):
    ask(f"{service}/answer", "My order B-42 never came. I want my money back.")
    assert vf.check.tools(trace, ["lookup_order", "refund_order"])


def test_a_streamed_answer(service):
    assert "5" in ask(f"{service}/stream", "How many working days does delivery take?").text
