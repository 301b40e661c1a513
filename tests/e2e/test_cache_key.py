"""What the cache takes for the same request, and what becomes of the entries of format 1."""

import json
import re
import shutil
import sys
from urllib.parse import urlsplit

import pytest

from pytest_vf.interception.cache import entry_files
from support.model_server import ModelServer
from support.project import REPO

CACHE = "--vf-cache=cache"
OFFLINE = (CACHE, "--vf-cache-mode=offline")
TOKEN = "mcp-7Hq2LmZ8vB1nK4fQ9xT"

ASKS = """
import httpx, os, pytest

@pytest.mark.vf_eval
def test_it():
    schema = {"type": "object", "properties": {"why": {}, "answer": {}}}
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
    body["tools"] = [{"name": "say", "input_schema": schema}]
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    httpx.post(url, json=body, headers={"anthropic-beta": "one,two", "x-trace": "1"}).raise_for_status()
"""


def files(project):
    return {path: path.read_text() for path in sorted(project.path.glob("cache/*/*"))}


def entries(project):
    return [entry for path in files(project) for entry in entry_files.read(path).calls]


@pytest.fixture
def format_1(project, provider):
    shutil.copytree(REPO / "tests/stored/format_1_eval_tests", project.path, dirs_exist_ok=True)
    project.note_runs()


@pytest.mark.parametrize(
    "flags", [(), ("--vf-set=sampling.temperature=0",)], ids=["sent by the app", "by us"]
)
def test_the_address_the_betas_and_the_order_of_fields_are_in_the_key(project, provider, flags):
    project.write("test_app.py", ASKS)
    project.run(CACHE, *flags)
    for old, new, line in [
        ('"/v1/messages"', '"/other/v1/messages"', "+ url: localhost/other/v1/messages"),
        ("one,two", "one", "- anthropic-beta: one,two"),
        ('"why": {}, "answer": {}', '"answer": {}, "why": {}', "properties: in the order answer, why"),
    ]:
        project.write("test_app.py", ASKS.replace(old, new))
        assert line in project.run(*OFFLINE, *flags, code=1).out

    project.write("test_app.py", ASKS)
    project.edit("test_app.py", '"one,two", "x-trace": "1"', '"two, one", "x-trace": "2"')
    project.edit("test_app.py", '"model": "m", "max_tokens": 9', '"max_tokens": 9, "model": "m"')
    project.run(*OFFLINE, *flags)
    assert len(provider.calls) == 1


def test_a_named_model_is_known_by_its_host_and_on_loopback_not_by_its_port(project, model):
    project.echoes(1)
    project.run(*model.flags, CACHE)
    named = ("--vf-model=scripted", *OFFLINE)
    project.run(*named, "--vf-base-url=http://localhost:1/v1")
    elsewhere = (*named, "--vf-base-url=https://models.invalid/v1")
    assert "+ url: models.invalid/v1/chat/completions" in project.run(*elsewhere, code=1).out
    project.run(*elsewhere, "--vf-set=cache_ignore=^(localhost|models.invalid)")


def test_a_replay_is_stale_if_the_fields_of_a_schema_change_places(project, provider):
    project.write("test_app.py", ASKS)
    replay = f"--vf-model=replay:{project.run().folder}"
    assert project.run(replay).cell["stale"] == 0
    project.edit("test_app.py", '"why": {}, "answer": {}', '"answer": {}, "why": {}')
    assert project.run(replay, code=None).cell["stale"] == 1


def test_pydantic_ai_on_gemini_hits_although_it_makes_up_the_ids_of_tool_calls(project, provider):
    test = """
    import os, pytest
    from pydantic_ai import Agent
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    def double(n: int) -> int:
        return 2 * n

    @pytest.mark.vf_eval
    def test_it():
        provider = GoogleProvider(api_key="dummy", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
        assert Agent(GoogleModel("gemini-x", provider=provider), tools=[double]).run_sync("Go").output == "6"
    """
    project.write("test_app.py", test)
    parts = [{"functionCall": {"name": "double", "args": {"n": n}}} for n in (1, 2)]
    provider.plays(
        {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}, "6"
    )
    project.run(CACHE)
    assert "pyd_ai_" in json.dumps(provider.calls[1].body)
    assert (project.run(*OFFLINE).cell["cache"]["hits"], len(provider.calls)) == (2, 2)


ONCE = """
import functools, openai, pytest

@functools.cache
def prepared():
    client = openai.OpenAI()
    client.embeddings.create(model="e", input="refund", encoding_format="float")
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Summarise."}])

@pytest.mark.vf_eval
@pytest.mark.parametrize("name", ["first", "second"])
def test_it(name):
    prepared()
    openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": name}])
"""


def test_offline_a_case_finds_a_call_that_another_case_made(project, provider):
    project.write("test_app.py", ONCE)
    project.run(CACHE)
    before = files(project)
    assert project.run(*OFFLINE, "-k", "second").cell["cache"]["hits"] == 3
    assert (len(provider.calls), len(provider.embeddings), files(project)) == (3, 1, before)

    project.edit("test_app.py", '"first", ', "")
    assert "Removed 1 " in project.vf("cache", "prune", project.run(*OFFLINE).folder)
    project.run(*OFFLINE)
    assert "Removed 2 " in project.vf("cache", "prune", project.run(CACHE).folder)


def test_another_cases_reply_does_not_stand_for_further_rollouts(project, provider):
    project.write("test_app.py", ONCE.replace("@functools.cache", "").replace(": name}", ': "same"}'))
    project.run(CACHE)
    cell = project.run(*OFFLINE, "--vf-rollouts=2", code=1).cell
    assert (cell["solved"], cell["errors"]) == (2, 2)


@pytest.mark.usefixtures("format_1")
@pytest.mark.parametrize(("mode", "calls"), [("auto", 0), ("refresh", 4)])
def test_an_entry_of_format_1_gains_its_host_in_a_live_run(project, provider, monkeypatch, mode, calls):
    before = files(project)
    assert (project.run(*OFFLINE).cell["cache"]["hits"], files(project)) == (4, before)

    live = project.run(CACHE, f"--vf-cache-mode={mode}")
    assert [entry.url for entry in entries(project)] == ["localhost/v1/chat/completions"] * 4
    assert "Removed 0" in project.vf("cache", "prune", live.folder)
    assert (project.run(*OFFLINE).cell["cache"]["hits"], len(provider.calls)) == (4, calls)

    for path, text in before.items():  # as if entries that the live run did not use had stayed
        if not path.exists():
            path.write_text(text)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url + "/other")
    assert project.run(*OFFLINE, code=1).cell["errors"] == 4


WITH_MCP = """
import anthropic, os, pytest

@pytest.mark.vf_eval
def test_it():
    server = {"type": "url", "name": "s", "url": "https://mcp.invalid"}
    server["authorization_token"] = os.environ["LOGIN"]
    messages = [{"role": "user", "content": os.environ["PROMPT"]}]
    create = anthropic.Anthropic().beta.messages.create
    create(model="m", max_tokens=9, messages=messages, mcp_servers=[server])
"""


def test_a_credential_in_a_request_is_neither_in_the_key_nor_stored(project, provider, monkeypatch):
    project.write("test_app.py", WITH_MCP)
    monkeypatch.setenv("LOGIN", TOKEN)
    monkeypatch.setenv("PROMPT", "hi")
    project.run(CACHE)
    assert provider.calls[0].body["mcp_servers"][0]["authorization_token"] == TOKEN
    assert TOKEN not in str(files(project))
    monkeypatch.setenv("LOGIN", "dummy")
    project.run(*OFFLINE)


@pytest.mark.parametrize("way", ["another request", "prune"])
def test_an_entry_of_format_1_loses_its_credential(project, provider, monkeypatch, way):
    project.write("test_app.py", WITH_MCP)
    monkeypatch.setenv("LOGIN", "dummy")
    monkeypatch.setenv("PROMPT", "hi")
    project.run(CACHE)
    [path] = files(project)
    old = json.loads(path.read_text()) | {"format": 1}
    del old["calls"][0]["url"]
    old["calls"][0]["request"]["mcp_servers"][0]["authorization_token"] = TOKEN
    path.write_text(json.dumps(old))

    hit = project.run(*OFFLINE)
    monkeypatch.setenv("PROMPT", "bye")
    missed = project.run(*OFFLINE, code=1).out
    assert ("+ messages.content: bye" in missed, TOKEN in missed) == (True, False)
    if way == "prune":
        assert "Removed 0" in project.vf("cache", "prune", hit.folder)
    else:
        project.run(CACHE)
    assert TOKEN not in path.read_text()
    monkeypatch.setenv("PROMPT", "hi")
    project.run(*OFFLINE)


def test_a_replay_finds_the_embeddings_that_a_live_run_cached(project, provider):
    project.write("test_app.py", ONCE)
    replay = f"--vf-model=replay:{project.run(CACHE).folder}"
    assert (project.run(replay, *OFFLINE).cell["solved"], len(provider.embeddings)) == (2, 1)


UNREAD = """
import os, pytest, requests

@pytest.mark.vf_eval
def test_it():
    url = os.environ["OPENAI_BASE_URL"]
    body = {"model": "m", "n": 3, "messages": [{"role": "user", "content": "hi"}]}
    requests.post(f"{url}/chat/completions", json=body).raise_for_status()
    assert requests.post(os.environ["SEARCH"], data="shoes").json() == {"echo": "shoes"}
"""


def test_calls_that_are_cached_as_bytes_are_shown_and_pruned(project, provider, monkeypatch):
    project.write("test_app.py", UNREAD)
    with ModelServer() as search:
        monkeypatch.setenv("SEARCH", f"{search.url}/other/search")
        hosts = f"--vf-set=cache_hosts={urlsplit(search.url).netloc}"
        project.run(CACHE, hosts)
        project.write("test_app.py", UNREAD.replace("shoes", "boots"))
        assert "+ $text: boots" in project.run(*OFFLINE, hosts, code=1).out
        live = project.run(CACHE, hosts)
    assert re.search(r"3 stored calls.* 127.0.0.1 +1 +2 .* m +1 +1 ", project.vf("cache"), re.DOTALL)
    assert "Removed 1 " in project.vf("cache", "prune", live.folder)
    assert "Removed 0 " in project.vf("cache", "prune", project.run(*OFFLINE, hosts).folder)
    assert len(provider.calls) == 1


SHARED = """
import openai, pytest

def embed(text):
    openai.OpenAI().embeddings.create(model="e", input=text, encoding_format="float")

embed("at import")

@pytest.fixture(scope="module")
def index():
    embed("old documents")

@pytest.mark.vf_eval
def test_it(index):
    embed("question")
"""


def test_the_runs_own_calls_are_pruned_only_if_no_other_test_can_need_them(project, provider):
    project.write("evals/test_app.py", SHARED)
    other = project.write("more/test_other.py", SHARED.replace("old", "other"))
    project.run(CACHE)
    assert re.search(r"\(run\) +e +3 +4 ", project.vf("cache"))
    project.edit("evals/test_app.py", "old", "new")
    assert "Removed 0 " in project.vf("cache", "prune", project.run(CACHE, "evals").folder)
    assert "Removed 1 " in project.vf("cache", "prune", project.run(*OFFLINE).folder)

    other.unlink()
    shutil.rmtree(*project.path.glob("cache/more-*"))
    assert "Removed 2 " in project.vf("cache", "prune", project.run(*OFFLINE, "evals").folder)
    project.run(*OFFLINE)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("marker", ["vf_eval", "vf_eval(overlap=True)"])
def test_a_full_disk_under_the_cache_is_named(project, provider, marker):
    project.write("test_app.py", ASKS.replace("vf_eval", marker))
    path = entry_files.path_of(project.path / "cache", "test_app.py", "test_it")
    path.parent.mkdir(parents=True)
    path.with_name(f"{path.name}.part").symlink_to("/dev/full")
    out = project.run(CACHE, code=1).out
    assert f"Cannot write the cache file {path}: No space left on device" in out
    assert re.search(r"1 (failed|error)", out.splitlines()[-1])
