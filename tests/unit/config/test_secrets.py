import json
import random
import string
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_vf as vf
from pytest_vf.config import secrets
from pytest_vf.config.placeholders import is_placeholder
from pytest_vf.records import wire
from pytest_vf.records.episode import Episode, redact_record
from pytest_vf.records.folder import to_line
from support.episodes import Echo, play
from support.model_server import Reply, error, events

KEY = "sk-proj-4fQ9xT2LmZ8vB1nK"
PLACEHOLDERS = [
    *[
        "not-needed",
        "lm-studio",
        "sk-no-key-required",
        "ollama",
        "EMPTY",
        "token-abc123",
        "sk-1234",
        "dummy_key",
        "no_api_key",
    ],
    *[
        "your-api-key-here",
        "<YOUR_API_KEY>",
        "NoKeyRequiredHere",
        "thisisnotarealkey",
        "sk-1234567890",
        "sk-dummy",
    ],
    *["sk-local-dev-server", "sk-xxxxxxxxxxxxxxxx", "llama.cpp", "vllm-key", "us-east-1", "gpt-4o-mini"],
    "sk-" + "1" * 48,
    "correct horse battery staple",
]
real_keys = st.text(string.printable[:94], max_size=20).map(lambda text: f"q7Zx{text}9fK2b")


def forget():
    secrets._keys.clear()
    secrets._phrases.clear()


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    monkeypatch.setattr(secrets, "_keys", set())
    monkeypatch.setattr(secrets, "_phrases", set())
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def episode_of(name, text):
    call = {"id": "c", "name": "f", "arguments": json.dumps({"a": text})}
    message = {"role": "assistant", "content": text, "reasoning": text, "tool_calls": [call]}
    trace = {"agent": name, "model": name, "grades": name, "answer": text, "sampling": {"user": text}}
    return Episode(
        **dict.fromkeys(("taskset", "model", "harness", "runtime", "variant"), name),
        rollout=12345678,
        task={"id": name, "hash": name, "data": {"prompt": text, text: [text]}},
        state={"seen": text},
        status="unsolved",
        reward=0.12345678,
        rewards={name: {"score": 0.12345678, "weight": 1, "reason": text}},
        metrics={name: 1},
        error={"kind": "task", "message": text},
        traces=[trace | {"nodes": [{"parent": None, "sampled": True, "message": message}]}],
    )


def identity(e):
    scores = {name: part.score for name, part in e.rewards.items()}
    roles = [(trace.agent, trace.model, trace.grades) for trace in e.traces]
    return e.cell, e.task.id, e.task.hash, e.rollout, e.status, e.reward, scores, e.metrics, roles


def stored_and_served(episode):
    return Episode(**json.loads(to_line(episode))), wire.from_wire(redact_record(wire.to_wire(episode)))


@given(
    real_keys
    | st.text(min_size=1)
    | st.sampled_from([*PLACEHOLDERS, '"reward":', "0.12345678", '","model":"'])
)
def test_identity_survives_any_key(key):
    forget()
    secrets.remember(key)
    episode = episode_of(f"{key}/qwen", key)
    assert list(map(identity, stored_and_served(episode))) == [identity(episode)] * 2


@given(real_keys)
def test_a_real_key_is_in_no_record(key):
    forget()
    secrets.remember(key)
    hidden = episode_of("name", "it is [redacted].").model_copy(update={"redacted": True})
    assert stored_and_served(episode_of("name", f"it is {key}.")) == (hidden, hidden)


@pytest.mark.parametrize("key", PLACEHOLDERS)
def test_a_placeholder_rewrites_nothing(key):
    secrets.remember(key)
    episode, config = episode_of(key, key), {"system_prompt": key, "base_url": f"http://{key[:9]}/v1"}
    assert stored_and_served(episode) == (episode, episode)
    assert secrets.public_config(config) == config


def test_issued_keys_are_real():
    draw = random.Random(0)
    letters, digits = string.ascii_letters, string.digits
    shapes = [
        (letters + digits, 20),
        (letters + digits + "-_", 32),
        ("abcdef" + digits, 16),
        (letters[:26], 24),
    ]
    keys = [
        prefix + "".join(draw.choices(alphabet, k=length))
        for alphabet, length in shapes
        for prefix in ("", "sk-", "sk-test-", "hf_")
        for _ in range(200)
    ]
    keys += [str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(1000)]
    assert list(filter(is_placeholder, [*keys, "sk-very-secret-key", "4821-9930-1174-6602"])) == []


def test_a_key_that_holds_another_is_hidden_whole():
    secrets.remember(KEY)
    secrets.remember(f"{KEY}-7Hq2x")
    assert secrets.redact(f"{KEY}-7Hq2x") == "[redacted]"


def test_a_comparable_config_ignores_what_is_remembered(monkeypatch):
    monkeypatch.setenv("MINE", mine := "q7Zx81mm9fK2b")
    config = {"model": KEY, "api_key_env": "MINE", "system_prompt": f"{KEY} {mine} a8Fk2Lq0zP"}
    before = secrets.comparable_config(config)
    secrets.remember("a8Fk2Lq0zP")
    assert before == config | {"system_prompt": "[redacted] [redacted] a8Fk2Lq0zP"}
    assert secrets.comparable_config(config) == before
    assert secrets.public_config(config) == config | {"system_prompt": "[redacted] [redacted] [redacted]"}


def test_a_passed_variable_may_change_between_tries(monkeypatch):
    for value in ("first-value", "a8Fk2Lq0zP"):
        monkeypatch.setenv("PASSED", value)
        assert secrets.comparable_config({"A": value}, ["PASSED"]) == {"A": "[redacted]"}


def test_a_stored_value_matches_but_for_what_is_hidden():
    assert secrets.could_be(["[redacted]/qwen"], ["lm-studio/qwen"])
    assert not secrets.could_be("[redacted]/qwen", "lm-studio/llama")
    assert secrets.could_be(f"Use {KEY}.", "Use [redacted].")
    assert not secrets.could_be("[redacted]", None)


async def test_a_passphrase_is_hidden_in_a_providers_error(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "purple-monkey-dishwasher")
    model.plays(lambda call: error(400, f"bad {call.http.headers['Authorization']}"))
    assert "bad Bearer [redacted]" in (await play(Echo(prompt="x"), model)).error.message


async def test_a_key_that_is_split_over_a_stream_is_hidden(model):
    chunks = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in (KEY[:9], KEY[9:])]
    model.plays(lambda _: events(*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]"))
    episode = await play(Echo(prompt=KEY), model, provider={"stream": True})
    assert (episode.reward, KEY in to_line(episode)) == (1, False)


class Leak(vf.Task):
    prompt: str = "Say it."

    @vf.reward
    def leaked(self, trace):
        return trace.last_reply == f"It is {KEY}"


async def test_a_program_gets_the_key_hidden_and_the_reward_sees_it(model, tmp_path):
    program = f"""
import json, os, urllib.request
history = [{{"role": "user", "content": "Say it."}}]
for _ in range(2):
    headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}}
    body = json.dumps({{"model": "m", "messages": history}}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    text = urllib.request.urlopen(request).read().decode()
    open({str(tmp_path / "got")!r}, "a").write(text)
    history += [reply := json.loads(text)["choices"][0]["message"], {{"role": "user", "content": "Again."}}]
print(reply["content"])
"""
    model.plays(f"It is {KEY}")
    settings = {"command": {"command": ["python3", "-c", program], "reply": "stdout"}}
    episode = await play(Leak(), model, "command", harnesses=settings)
    got = (tmp_path / "got").read_text()
    assert (episode.reward, len(episode.traces[0].branches)) == (1, 1)
    assert (got.count("It is [redacted]"), KEY in got) == (2, False)


async def test_a_shell_gets_a_key_only_if_it_had_it(model, tmp_path):
    (tmp_path / "passed").write_text(KEY)
    commands = (f"echo '{KEY}' > {tmp_path}/a", f"cat {tmp_path}/passed", f"echo '{KEY}' > {tmp_path}/b")
    model.plays(*(Reply(calls=[("bash", {"command": command})]) for command in commands), f"It is {KEY}")
    assert (await play(Leak(), model, "bash")).reward == 1
    assert [(tmp_path / name).read_text() for name in "ab"] == ["[redacted]\n", f"{KEY}\n"]


async def test_a_reply_that_becomes_a_sandboxed_agents_prompt_is_hidden(model):
    class Relay(Leak):
        async def run(self, agent):
            return await agent.run((await agent.run(self)).last_reply)

    model.plays(f"It is {KEY}")
    await play(Relay(), model, "bash")
    assert model.calls[1].prompt == "It is [redacted]"
