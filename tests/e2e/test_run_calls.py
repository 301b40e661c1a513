"""Model calls at import, and in fixtures that outlast a test, belong to the run."""

import json
from textwrap import dedent

import pytest

from support import apps
from support.model_server import error

APP = f"""{apps.QUICK["requests"]}
def embed(text):
    import requests
    body = {{"model": "embedder", "input": text}}
    return requests.post(os.environ["OPENAI_BASE_URL"] + "/embeddings", json=body).json()["data"]

def quietly(question):
    try:
        return answer(question)
    except Exception:
        return "fallback"
"""
TESTS = """
@pytest.mark.vf_eval({marker})
@pytest.mark.parametrize("case", "abc")
def test_bot(case, shared):
    assert answer(case) == case
"""
HEAD = "import pytest\nfrom app import answer, embed, quietly\n"
CACHE = "--vf-cache=cache"
OFFLINE = (CACHE, "--vf-cache-mode=offline")
PLACES = {
    "conftest": "at import",
    "module": "at import",
    "setup": "in the fixture shared",
    "teardown": "in the teardown of the fixture shared",
}


@pytest.fixture
def write(project, provider):
    """Writes a suite with these statements in `PLACES`."""

    def write(conftest="", module="", setup="", teardown="", marker="", scope="session", before=""):
        fixture = f"@pytest.fixture(scope={scope!r})\ndef shared():\n    {setup}\n    yield\n    {teardown}\n"
        project.write("app.py", APP)
        project.write("conftest.py", f"{HEAD}{conftest}\n{fixture}")
        project.write("test_bot.py", f"{HEAD}{module}\n{dedent(before)}{TESTS.format(marker=marker)}")

    return write


def sent(provider):
    return len(provider.calls) + len(provider.embeddings)


def calls_of_cases(run):
    return {len(episode["traces"][0]["calls"]) for episode in run.episodes}


@pytest.mark.parametrize("marker", ["", "overlap=True"])
def test_they_are_cached_and_counted_and_charged_to_no_case(project, provider, write, marker):
    write("answer('one')", "answer('two')", "embed('refund')", "answer('three')", marker)
    run = project.run(CACHE)
    assert calls_of_cases(run) == {1}
    assert run.cell["usage"]["input_tokens"] == 30
    assert run.summary["run_calls"]["usage"]["input_tokens"] == 31
    assert "Imports and shared fixtures made 4 model calls (46 tokens), not counted above." in run.out
    project.vf("view", run.folder, "--out=report.html")
    assert "Imports and shared fixtures made 4 model calls" in (project.path / "report.html").read_text()
    assert sent(provider) == 7
    assert "(46 tokens, 4 from the cache)" in project.run(*OFFLINE, "-k", "test_bot[c]").out
    run = project.run(*OFFLINE, "-n", "2")
    assert run.summary["run_calls"]["cached"] == 1 + 2 * 4  # the controller imports the conftest too
    assert sent(provider) == 7


def test_the_passes_of_a_gate_keep_them_apart(project, provider, write):
    write(setup="embed('refund')", teardown="answer('end')", scope="module")
    run = project.run(CACHE, "--vf-accept")
    assert calls_of_cases(run) == {1}
    before = sent(provider)
    project.run(*OFFLINE, "--vf-baseline=baseline.json", "-k", "test_bot[b]")
    assert sent(provider) == before


@pytest.mark.parametrize("place", PLACES)
def test_an_offline_miss_is_red_even_if_the_app_swallows_it(project, provider, write, place):
    write()
    project.run(CACHE)
    write(**{place: "quietly('new')"})
    run = project.run(*OFFLINE, code=1)
    assert f"FAIL  A model call {PLACES[place]} failed: The cache has no reply" in run.verdict
    assert sent(provider) == 3
    scored = [episode for episode in run.episodes if episode["reward"] is not None]
    assert len(scored) == (3 if place == "teardown" else 0)


@pytest.mark.parametrize(
    ("place", "flags"), [("module", ("-n", "2")), ("setup", ()), ("teardown", ("-n", "2"))]
)
def test_a_providers_fault_is_red_and_a_resume_mends_it(project, provider, write, place, flags):
    write(**{place: "quietly('down')"})
    provider.script = lambda call: error(503, "outage") if call.prompt == "down" else call.prompt
    run = project.run(CACHE, *flags, code=1)
    assert f"A model call {PLACES[place]} failed: small at" in run.verdict
    assert "outage" in run.verdict
    provider.script = lambda call: call.prompt
    project.run(f"--vf-resume={run.folder}")
    assert run.cell["solved"] == 3


@pytest.mark.parametrize(("place", "code"), [("conftest", 4), ("module", 2)])
def test_an_import_that_the_miss_breaks_shows_the_cause(project, provider, write, place, code):
    write(**{place: "import openai; openai.OpenAI().embeddings.create(model='embedder', input='x')"})
    assert "The cache has no reply to this request to embedder" in project.run(*OFFLINE, code=code).out
    assert sent(provider) == 0


def test_a_named_model_answers_them_also_in_a_pool_and_with_a_late_key(project, provider, write, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    late_key = "import os; os.environ['OPENAI_API_KEY'] = 'dummy'; answer('one')"
    in_a_pool = "import concurrent.futures as f; f.ThreadPoolExecutor().submit(answer, 'two').result()"
    write(late_key, in_a_pool, "answer('three'); answer('four')", "answer('five')")
    project.run("--vf-model=openai:candidate", "--vf-set=limits.max_turns=1")
    assert [call.body["model"] for call in provider.calls] == ["candidate"] * 8


@pytest.mark.parametrize("place", ["module", "setup"])
def test_they_are_paid_from_the_budget(project, provider, write, place):
    write(**{place: "answer('one')"})
    run = project.run("--vf-budget-tokens=15", code=1)
    assert "The budget of 15 tokens is spent." in run.out
    assert sent(provider) == 1


def test_several_models_share_only_what_they_would_answer_alike(project, provider, write):
    models = ("--vf-model=openai:one", "--vf-model=openai:two")
    write(module="embed('refund')", setup="embed('shipping')")
    assert project.run(*models).summary["run_calls"]["calls"] == 2
    provider.calls.clear()
    write(setup="quietly('shared')")
    assert "would answer this call differently" in project.run(*models, code=1).verdict
    assert not provider.calls


@pytest.mark.parametrize(("mapped", "code"), [("other", 0), ("small", 1), ("embedder", 1)])
def test_variants_share_a_call_that_none_of_them_maps(project, write, mapped, code):
    write(setup="quietly('shared'); embed('refund')")
    variants = f'[variants.a]\n[variants.b]\nmodel_map = {{ {mapped} = "openai:big" }}'
    project.write("vf.toml", f'variant = ["a", "b"]\n{variants}')
    run = project.run("--vf-config=vf.toml", code=code)
    assert ("would answer this call differently" in run.out) == bool(code)


def test_unmarked_tests_and_their_own_fixtures_are_untouched(project, provider, write):
    before = """
        @pytest.fixture(scope="session")
        def plain():
            answer("plain setup")
            yield
            answer("plain teardown")

        def test_plain(plain, shared):
            answer("plain test")
    """
    write(setup="answer('shared')", before=before)
    run = project.run("--vf-model=openai:candidate")
    untouched = {call.prompt for call in provider.calls if call.body["model"] == "small"}
    assert untouched == {"plain setup", "plain test", "plain teardown"}
    assert run.summary["run_calls"]["calls"] == 1
    assert calls_of_cases(run) == {1}


def test_an_async_fixture_and_a_finalizer_that_is_added_later(project, provider, write):
    before = """
        import asyncio

        @pytest.fixture(scope="module")
        async def shared(later):
            await asyncio.to_thread(answer, "setup")
            yield
            await asyncio.to_thread(answer, "teardown")

        @pytest.fixture(scope="module")
        def later(request):
            return lambda: request.addfinalizer(lambda: answer("late"))

        @pytest.mark.vf_eval
        def test_first(later):
            later()
            answer("first")
    """
    write(marker="overlap=True", before=before)
    run = project.run()
    assert run.summary["run_calls"]["calls"] == 3
    assert calls_of_cases(run) == {1}


def test_a_run_replays_them(project, provider, write):
    write(module="assert answer('one') == 'one'", setup="assert answer('two') == 'two'")
    first = project.run(CACHE)
    run = project.run(f"--vf-model=replay:{first.folder}", "-k", "test_bot[b]")
    assert (sent(provider), run.cell["stale"]) == (5, 0)
    lines = (run.folder / "run-calls.jsonl").read_text().splitlines()
    assert [json.loads(line)["task"]["id"] for line in lines] == ["import", "the fixture shared"]


def test_a_recording_may_hold_a_fixtures_reply_under_the_first_test(project, provider, write):
    write(setup="assert answer('shared') == 'first'")
    replies = {"a": ["first", "a"], "b": ["b"], "c": ["c"]}
    project.write_rows("old.jsonl", [{"task": f"test_bot[{k}]", "replies": v} for k, v in replies.items()])
    project.run("--vf-model=replay:old.jsonl")
    assert sent(provider) == 0


def test_a_service_that_a_shared_fixture_starts_makes_the_runs_calls(project, provider, write):
    program = "import app; app.embed('refund')"
    write(setup=f"import subprocess, sys; subprocess.run([sys.executable, '-c', {program!r}], check=True)")
    assert calls_of_cases(project.run(CACHE)) == {1}
    assert project.run(*OFFLINE, "-k", "test_bot[c]").summary["run_calls"]["cached"] == 1
    assert len(provider.embeddings) == 1


def test_the_model_under_test_does_not_write_a_tasksets_tasks(project, provider):
    project.write("app.py", APP)
    project.echoes(1)
    project.edit(
        "taskset.py", "        return [", "        __import__('app').answer('task')\n        return ["
    )
    project.run(*provider.flags)
    assert [call.body["model"] for call in provider.calls] == ["small", "scripted"]
