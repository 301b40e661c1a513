"""The cache pays only for what changed, and no gate passes on an answer to another request."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys

import openai
import pytest

import pytest_vf as vf
from pytest_vf.config.imports import module_at
from support import apps, sandboxes
from support.model_server import ModelServer, Reply, error, never
from support.project import REPO, blocks, wait_until

CACHE, OFFLINE = "--vf-cache=cache", "--vf-cache-mode=offline"


def contents(project, folder="cache"):
    return {path: path.read_bytes() for path in (project.path / folder).rglob("*") if path.is_file()}


def replies(episodes):
    records = (e if isinstance(e, dict) else e.to_record() for e in episodes)
    said = lambda e: [n["message"]["content"] for t in e["traces"] for n in t["nodes"] if n["sampled"]]  # noqa: E731
    return {(e["variant"], e["task"]["id"], e["rollout"]): said(e) for e in records}


@pytest.fixture
def evaluate(project, model, monkeypatch):
    """In this process, which is several times quicker."""
    monkeypatch.setattr("sys.path", [*sys.path])

    def play(taskset=None, agent=None, **keys):
        keys = {"model": "scripted", "base_url": model.url, "cache": "cache"} | keys
        return vf.evaluate(taskset or module_at(project.path / "taskset.py").Echoes, agent=agent, **keys)

    return play


def test_the_docs_workflow_on_the_support_bot(project, provider, monkeypatch):
    shutil.copytree(REPO / "environments/support_bot", project.path / "evals")
    provider.script = apps.support_agent
    [record], [offline], (changed, prune, show), [refresh] = (
        [shlex.split(line)[1:] for line in block.splitlines()]
        for block in blocks("docs/how-to/cache.md", "sh")
    )
    project.run(*record)
    project.write(".gitignore", "__pycache__\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Record"]):
        subprocess.run([*git, *words], check=True)
    provider.calls, provider.embeddings = [], []
    with monkeypatch.context() as without_keys:
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            without_keys.delenv(name)
        run = project.run(*offline)
    assert (
        run.gates["suite"]["verdict"],
        "22 of 22 calls came from the cache, which saved" in run.out,
    ) == (
        "pass",
        True,
    )
    assert (provider.calls, provider.embeddings, subprocess.check_output([*git, "status", "-s"])) == (
        [],
        [],
        b"",
    )

    bot = project.path / "evals/bot.py"
    bot.write_text(bot.read_text().replace("at most three", "at most two"))
    out = project.run(*offline, code=1).out
    assert re.search(r"- system: You .* three sentences.*\n.*\+ system: You .* two sentences", out)
    assert project.run(*changed).gates["suite"]["verdict"] == "pass"
    assert ([call.dialect for call in provider.calls], provider.embeddings) == (["messages"] * 8, [])
    # Those are the 8 of the old prompt, and the 22 of each of the baseline's four further rollouts.
    assert project.vf(*prune) == "Removed 96 stored calls from eval-cache.\n"
    assert re.search(r"22 stored calls.*support_bot +claude-haiku-4-5 +6 +8", project.vf(*show), re.DOTALL)
    provider.calls.clear()
    project.run(*refresh)
    assert len(provider.calls) == 16


@pytest.mark.parametrize("app", apps.QUICK)
def test_each_client_gets_a_cached_reply(project, provider, app, evaluate):
    project.echoes(2)
    project.write("app.py", apps.QUICK[app])
    answer = module_at(project.path / "app.py").answer

    async def later(prompt):
        return await answer(prompt)

    agent = later if "async def" in apps.QUICK[app] else lambda prompt: answer(prompt)
    results = [evaluate(agent=agent, model=None, cache_mode=mode) for mode in ("auto", "offline")]
    assert [(result.summary.cells[0].solved, result.summary.cells[0].cache.hits) for result in results] == [
        (2, 0),
        (2, 2),
    ]
    assert len(provider.calls) == 2


JUDGED_TWICE = """
@vf.metric
async def twice(self, judge: vf.Agent):
    import asyncio
    await asyncio.gather(judge.run("same"), judge.run("same"))
"""


def test_rollouts_variants_and_repeated_questions_keep_their_own_replies(project, model):
    project.echoes(6, task=JUDGED_TWICE)
    project.write(
        "pyproject.toml",
        "[tool.vf]\nvariant = ['a', 'b']\nvariants = {a = {}, b = {}}\nagents.judge.model = 'j'",
    )
    model.script = lambda call: f"reply {call.number}"
    flags = (*model.flags, CACHE, "--vf-rollouts=5")
    first = replies(project.run(*flags, "-n", "2").episodes)
    of_a_task = [
        text
        for (variant, task, _), texts in first.items()
        if (variant, task) == ("a", "t0")
        for text in texts
    ]
    assert len(set(of_a_task)) == 15
    before, model.calls = contents(project), []
    assert replies(project.run(*flags).episodes) == first
    assert (model.calls, contents(project)) == ([], before)


def test_any_change_of_the_request_is_a_miss_with_a_diff(project, model, evaluate):
    project.echoes(1)

    def asking(**options):
        async def agent(prompt, client):
            await client.chat.completions.create(
                model="m", messages=[{"role": "user", "content": prompt}], **options
            )

        return agent

    assert evaluate(agent=asking())
    for keys, options, line in [
        ({"sampling": {"temperature": 1}}, {}, "+ temperature: 1"),
        ({"model": "other"}, {}, "+ model: other"),
        ({}, {"tools": [{"type": "function", "function": {"name": "add"}}]}, "+ tools.function.name: add"),
        ({}, {"response_format": {"type": "json_object"}}, "+ response_format.type: json_object"),
        ({"rollouts": 2}, {}, "for rollout 0, and not for rollout 1"),
    ]:
        result = evaluate(agent=asking(**options), cache_mode="offline", **keys)
        assert any(episode.error and line in episode.error.message for episode in result)
    assert len(model.calls) == 1


def test_hits_need_no_key_spend_no_budget_and_meet_the_ceilings_as_they_did(
    project, model, evaluate, monkeypatch
):
    project.echoes(4)
    monkeypatch.setenv("KEY", "sk-proj-4fQ9xT2LmZ8vB1nK")
    model.latency = 0.3
    gate = {"max_mean_cost": 0.01, "max_median_latency": 0.25}
    keys = {"api_key_env": "KEY", "gate": gate, "system_prompt": "Use sk-proj-4fQ9xT2LmZ8vB1nK."}
    evaluate(**keys, price={"input": 1000, "output": 1000})
    assert not any(b"4fQ9" in data for data in contents(project).values())
    monkeypatch.delenv("KEY")
    again = evaluate(**keys, budget_tokens=1)
    assert [(gate.verdict, gate.value >= 0.015) for gate in again.summary.gates] == [("failed", True)] * 2
    assert (len(again), len(model.calls), "saved 60 tokens, $0.0600 and" in repr(again)) == (4, 4, True)
    assert "not in the cache, and scripted needs a key" in repr(evaluate(**keys, rollouts=2))


def test_nothing_changed_only_if_every_reply_was_a_hit_and_every_reward_is_equal(project, model, evaluate):
    project.echoes(5)
    old = evaluate()
    assert evaluate(baseline=old).summary.gates[0].reason.startswith("Nothing changed")
    assert not evaluate(baseline=old, min_reward=2)
    assert evaluate(baseline=old, cache_mode="refresh").summary.gates[0].verdict == "inconclusive"
    model.plays("no")
    evaluate(cache_mode="refresh", tasks=1)
    assert evaluate(baseline=old).summary.gates[0].lost_tasks == ["t0"]
    assert (
        evaluate(baseline=old, taskset=module_at(project.path / "taskset.py").Echoes(size=1))
        .summary.gates[0]
        .verdict
        == "incomplete"
    )


def test_a_refresh_that_gets_the_same_answers_changes_no_file(project, evaluate):
    project.echoes(3)
    evaluate()
    before = contents(project)
    evaluate(cache_mode="refresh")
    assert contents(project) == before


def test_errors_are_not_stored_and_a_full_context_is(project, model, evaluate):
    asks = "return await vf.judges.reference(judge, 'q', self.id, 'a')"
    project.echoes(3, task=f"@vf.reward\nasync def graded(self, judge: vf.Agent): {asks}")
    verdict, answers = "<verdict>yes</verdict>", {"0": error(400), "1": error(400, "prompt is too long")}
    model.script = lambda call: (
        answers.pop(call.prompt, "2")
        if call.body["model"] == "scripted"
        else verdict * ("t2" not in str(call.body))
    )
    judge = {"agents": {"judge": {"model": "j"}}}
    assert sorted(episode.status for episode in evaluate(**judge)) == ["error", "error", "unsolved"]
    model.script, model.calls = lambda call: call.prompt if call.body["model"] == "scripted" else verdict, []
    result = evaluate(**judge)
    assert (
        result.summary.cells[0].solved,
        [call.body["model"] for call in model.calls].count("scripted"),
    ) == (2, 1)
    assert "Removed 0" in project.vf("cache", "prune", result.path)


def test_an_apps_own_retry_takes_the_place_of_the_call_that_failed(project, provider, evaluate):
    project.echoes(1)
    answer = module_at(project.write("app.py", apps.QUICK["openai"])).answer
    provider.plays(lambda _: error(500, retry_after_ms=1), "0")
    for mode in ("auto", "offline"):
        assert evaluate(agent=lambda prompt: answer(prompt), model=None, cache_mode=mode, min_reward=1)


def test_cache_ignore_also_finds_what_was_stored_before_it_was_set(project, model, evaluate):
    project.echoes(1)
    evaluate(system_prompt="Today is Monday.")
    assert evaluate(system_prompt="Today is Friday.", cache_ignore=r"\w+day\b", cache_mode="offline")
    assert not evaluate(system_prompt="Today was Friday.", cache_ignore=r"\w+day\b", cache_mode="offline")
    with pytest.raises(vf.ConfigError, match="is not a regular expression"):
        evaluate(cache_ignore="(")
    with pytest.raises(vf.ConfigError, match="needs a cache"):
        evaluate(cache=None, cache_mode="offline")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace('  "reply"', '<<<<<<< HEAD\n  "reply"'), "has merge conflict marks"),
        (lambda text: text[: len(text) // 2], "is cut short or damaged"),
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
    ],
    ids=["conflict", "cut", "saved on Windows"],
)
def test_a_damaged_file_is_an_error_that_names_it(project, model, evaluate, damage, cause):
    project.echoes(1)
    evaluate()
    [path] = contents(project)
    path.write_bytes(damaged := damage(path.read_text()).encode())
    [episode] = evaluate()
    assert (path.read_bytes(), len(model.calls), episode.reward) == (damaged, 1, None if cause else 1)
    if cause:
        for message in (episode.error.message, project.vf("cache", code=4)):
            assert (cause in message, path.name in message) == (True, True)


def test_a_killed_run_leaves_a_cache_that_the_next_run_uses(project, model):
    project.echoes(20)
    model.script = lambda call: call.prompt if int(call.prompt) < 10 else never(call)
    process = project.start(*model.flags, CACHE, "--vf-out=killed")
    wait_until(lambda: len(list(project.path.glob("cache/*/*.json"))) == 10 and model.in_flight == 10)
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    assert "did not end" in project.vf("cache", "prune", "killed", code=4)
    model.script = lambda call: call.prompt
    assert project.run(*model.flags, CACHE).cell["cache"]["hits"] == 10
    part = project.run(*model.flags, CACHE, "-k", "t1")
    assert "nothing was removed" in project.vf("cache", "prune", part.folder, code=4)


@pytest.mark.parametrize(
    ("harness", "runtime"),
    [("codex", "docker"), ("claude_code", "docker"), ("codex", "subprocess"), ("bash", "docker")],
)
def test_a_real_agent_replays_from_the_cache_on_another_day(project, model, harness, runtime):
    sandboxes.engine()
    project.echoes(
        1, task="@vf.reward\nasync def made(self, runtime): return await runtime.read('made') == b'hi\\n'"
    )
    tool, key = {
        "codex": ("exec_command", "cmd"),
        "claude_code": ("Bash", "command"),
        "bash": ("bash", "command"),
    }[harness]
    model.plays(Reply(calls=[(tool, {key: "echo hi | tee made"})]), "0")
    flags = (*model.flags, CACHE, "-m", f"{runtime} and {harness}", sandboxes.IMAGE_FLAG)
    flags += ("--vf-dialect=responses",) * (harness == "codex" and runtime == "docker")
    # The zones are 26 hours apart, so their dates always differ. Only Claude Code brings a zone database.
    zones = ("Etc/GMT+12", "Etc/GMT-14") if harness == "claude_code" else ("AAA12", "BBB-14")
    for zone, mode in zip(zones, ("auto", "offline"), strict=True):
        run = project.run(*flags, f"--vf-set=runtimes.{runtime}.env.TZ={zone}", f"--vf-cache-mode={mode}")
        assert (run.cell["mean"], len(model.calls)) == (2, 2)
    if harness != "bash":
        dates = [
            re.findall(r"\d{4}-\d\d-\d\d", text)
            for text in (json.dumps(model.calls[0].body), json.dumps(run.episodes[0]["traces"]))
        ]
        assert set(dates[0]) != set(dates[1])


def test_a_replay_under_another_prompt_is_stale_and_passes_no_gate(project, model, evaluate):
    project.echoes(20)
    old = evaluate(cache=None, system_prompt="Repeat it. Today is Monday.")
    project.write("exported.jsonl", project.vf("export", old.path, "--as=recording"))
    for source in (old.path, "exported.jsonl"):
        keys = {"model": f"replay:{source}", "cache": None, "min_reward": 0.9}
        assert evaluate(**keys, system_prompt="Repeat it. Today is Monday.")
        assert evaluate(**keys, system_prompt="Repeat it. Today is Friday.", cache_ignore=r"is \w+day")
        assert not evaluate(**keys, system_prompt="Repeat it. Today is Monday.", sampling={"temperature": 2})
        stale = evaluate(**keys, system_prompt="Nonsense.")
        assert (stale.passed, stale.summary.cells[0].stale, stale.summary.gates[0].verdict) == (
            False,
            20,
            "incomplete",
        )
    assert "20 calls got a stale reply" in repr(stale)
    assert evaluate(**keys, system_prompt="Nonsense.", gate={"allow_stale": True})
    assert not evaluate(**keys | {"model": f"replay:{stale.path}"}, system_prompt="Nonsense.")
    assert "of the baseline got a stale reply" in repr(evaluate(cache=None, baseline=stale))


def test_for_an_agent_program_only_the_configured_prompts_are_compared(project, model, evaluate):
    project.echoes(1)
    keys = {"cache": None, "agent": "bash", "runtime": "subprocess", "min_reward": 1}
    model.plays(Reply(calls=[("bash", {"command": "echo $$"})]), "0")
    source = f"replay:{evaluate(**keys).path}"
    assert evaluate(**keys, model=source)
    assert not evaluate(**keys, model=source, system_prompt="Nonsense.")


@pytest.mark.parametrize("way", ["two calls", "two traces"])
def test_calls_side_by_side_get_their_own_replies_in_either_order(project, model, evaluate, way):
    order = ["a", "b"]

    async def agent(client):
        ask = client.chat.completions.create
        got = {text: await ask(model="m", messages=[{"role": "user", "content": text}]) for text in order}
        return all(reply.choices[0].message.content == text for text, reply in got.items())

    class Both(vf.Task):
        async def run(self, agent):
            if way == "two calls":
                return await agent.run(self)
            traces = {text: await agent.run(text) for text in order}
            traces["a"].answer = str(all(trace.last_reply == text for text, trace in traces.items()))
            return traces["a"]

        @vf.reward
        def right(self, trace):
            return trace.last_reply == "True"

    keys = {"taskset": [Both(prompt="x")], "agent": agent if way == "two calls" else None, "min_reward": 1}
    old = evaluate(**keys)
    order.reverse()
    assert evaluate(**keys, cache=None, model=f"replay:{old.path}")
    assert evaluate(**keys, cache_mode="offline")


@pytest.mark.parametrize(("key", "calls"), [("base_url", 4), ("system_prompt", 3)])
def test_cells_share_replies_unless_a_variant_sets_a_server(project, model, evaluate, key, calls):
    project.echoes(1, task="@vf.metric\nasync def asks(self, judge: vf.Agent): await judge.run('q')")
    variant = {"agents": {"judge": {key: model.url if key == "base_url" else "Explain base_url."}}}
    keys = {"variant": ["a", "b"], "variants": {"a": {}, "b": variant}, "agents": {"judge": {"model": "j"}}}
    evaluate(**keys, concurrency=1)
    assert len(model.calls) == calls


def test_an_app_that_a_limit_stopped_is_stopped_there_offline_too(project, provider, evaluate):
    project.echoes(1)
    answer = module_at(project.write("app.py", apps.QUICK["openai"])).answer
    keys = {"agent": lambda prompt: answer(answer(prompt)), "model": None, "limits": {"max_turns": 1}}
    for mode in ("auto", "offline"):
        [episode] = evaluate(**keys, cache_mode=mode)
        assert (episode.reward, episode.traces[0].stop_condition, len(provider.calls)) == (1, "max_turns", 1)


def test_a_named_harness_that_changes_its_request_gets_a_stale_reply(project, model, evaluate):
    project.echoes(1)
    old = evaluate(cache=None)
    for name in ("config.json", "episodes.jsonl", "summary.json"):  # as if a package had recorded it
        path = old.path / name
        path.write_text(path.read_text().replace('"null"', '"theirs"'))

    async def agent(prompt, client):
        await client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Another."}])

    assert evaluate(cache=None, model=f"replay:{old.path}").summary.cells[0].stale == 0
    assert evaluate(cache=None, model=f"replay:{old.path}", agent=agent).summary.cells[0].stale == 1


@pytest.mark.parametrize("change", ["example", "max_tokens", "model"])
def test_a_judges_reply_is_replayed_only_for_the_same_whole_request(project, provider, evaluate, change):
    asked = {"example": "yes", "max_tokens": 9, "model": "grader"}

    class Judged(vf.Task):
        @vf.reward
        async def graded(self, judge: vf.Agent):
            turns = [("user", "Is it?"), ("assistant", asked["example"]), ("user", "And this?")]
            messages = [{"role": role, "content": text} for role, text in turns]
            async with openai.AsyncOpenAI() as client:
                with judge.capture():
                    create = client.chat.completions.create
                    await create(model=asked["model"], max_tokens=asked["max_tokens"], messages=messages)
            return 1

    keys = {"taskset": [Judged(prompt="x")], "cache": None}
    old = evaluate(**keys, agents={"judge": {"model": "j"}})
    project.write("exported.jsonl", project.vf("export", old.path, "--as=recording"))
    replays = [f"replay:{source}" for source in (old.path, "exported.jsonl")]
    assert [episode.reward for name in replays for episode in evaluate(**keys, model=name)] == [1, 1]
    asked[change] *= 2
    for name in replays:
        [episode] = evaluate(**keys, model=name)
        assert "No reply to this request is recorded" in episode.error.message


def test_a_rescore_that_fails_names_what_the_record_could_not_hold(project, model):
    task = """
    def setup(self): self._seen = object()
    _seen: object = None
    @property
    def seen(self): return self._seen
    @vf.reward
    def graded(self): return self.seen is not None
    """
    project.echoes(1, task=task)
    old = project.run(*model.flags)
    [episode] = project.run(f"--vf-rescore={old.folder}", code=1).episodes
    assert episode["error"]["message"].startswith("The record could not hold '_seen'.")


def test_two_servers_with_one_models_name_share_nothing(project, model, evaluate):
    project.echoes(2)
    with ModelServer() as other:
        other.plays("no")
        keys = {"variant": ["a", "b"], "variants": {"a": {}, "b": {"base_url": other.url}}, "concurrency": 1}
        for mode in ("auto", "offline"):
            assert [cell.mean for cell in evaluate(**keys, cache_mode=mode).summary.cells] == [1, 0]
