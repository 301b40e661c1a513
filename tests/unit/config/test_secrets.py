import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_vf as vf
from pytest_vf.config import secrets
from pytest_vf.config.sources import read_layers
from pytest_vf.records import wire
from pytest_vf.records.episode import Episode, redact_record
from pytest_vf.records.folder import to_line
from support.episodes import Echo, play
from support.model_server import Reply, error, events

KEY = "sk-proj-4fQ9xT2LmZ8vB1nK"
SHORT = ["not-needed", "lm-studio", "ollama", "EMPTY", "sk-1234", "dummy_key", "us-east-1", "gpt-4o-mini"]
WORDS = ["sk-no-key-required", "token-abc123", "thisisnotarealkey", "correct horse battery staple"]
real_keys = st.text(string.printable[:94], max_size=20).map(lambda text: f"q7Zx4m{text}w9fK2b")


def forget():
    secrets._known = secrets._Known()


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    monkeypatch.setattr(secrets, "_known", secrets._Known())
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
    | st.sampled_from([*SHORT, *WORDS, '"reward":', "0.12345678", '","model":"'])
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


@pytest.mark.parametrize("key", SHORT)
def test_a_short_key_rewrites_nothing(key):
    secrets.remember(key)
    episode, config = episode_of(key, key), {"system_prompt": key, "base_url": f"http://{key[:9]}/v1"}
    assert stored_and_served(episode) == (episode, episode)
    assert secrets.public_config(config) == config


def test_a_key_is_hidden_whatever_its_look():
    draw = random.Random(0)
    alphabets = [string.ascii_letters + string.digits + "-_", string.ascii_lowercase, string.digits]
    keys = ["".join(draw.choices(alphabet, k=length)) for alphabet in alphabets for length in range(12, 50)]
    for key in [*keys, *WORDS]:
        forget()
        secrets.remember(key)
        assert secrets.redact(f"It is {key}.") == "It is [redacted]."


@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "HF_TOKEN", "APP_SECRET", "PGPASSWORD", "db_password"])
def test_a_variable_is_hidden_by_its_name_before_any_call(monkeypatch, name):
    assert secrets.redact("twelve chars") == "twelve chars"
    monkeypatch.setenv(name, "twelve chars\n")
    assert secrets.redact("twelve chars") == "[redacted]"
    monkeypatch.delenv(name)
    assert secrets.redact("twelve chars") == "[redacted]"


@pytest.mark.parametrize(("name", "value"), [("KEY_FILE", "twelve chars"), ("A_KEY", "elevenchars")])
def test_other_variables_stay(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert secrets.redact(value) == value


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key_env": "MINE"},
        {"providers": {"unused": {"api_key_env": "MINE"}}},
        {"providers": {"unused": {"headers": {"X-Pass": "Bearer ${MINE}"}}}},
        {"providers": {"unused": {"headers": {"Helicone-Auth": "Bearer twelve-chars"}}}},
        {"variants": {"v": {"agents": {"judge": {"api_key_env": "MINE"}}}}},
        {"taskset": {"pass_env": ["OTHER", "MINE"]}},
        {"taskset": {"pass_env": "OTHER,MINE"}},
        {"base_url": "https://me:twelve-chars@host/v1"},
        {"sampling": {"extra": {"mcp_servers": [{"authorization_token": "twelve-chars"}]}}},
    ],
)
def test_what_a_config_names_or_holds_is_hidden_once_it_is_read(monkeypatch, setting):
    monkeypatch.setenv("MINE", "twelve-chars")
    assert secrets.redact("twelve-chars") == "twelve-chars"
    assert "twelve-chars" not in str(secrets.comparable_config(setting))
    read_layers(setting, {}, None)
    assert secrets.redact("twelve-chars") == "[redacted]"


def test_the_password_of_a_url_in_any_variable_is_hidden(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:p%40ss-of-the-db@db/shop")
    assert secrets.redact("p@ss-of-the-db, p%40ss-of-the-db") == "[redacted], [redacted]"


def test_a_message_loses_any_password_of_a_url_and_data_a_long_one():
    short, long = "redis://:pass@db/0", "amqp://app:twelve-chars@queue"
    assert secrets.redact(f"{short} {long}") == "redis://:[redacted]@db/0 amqp://app:[redacted]@queue"
    assert secrets.redact_values([short, long]) == [short, "amqp://app:[redacted]@queue"]
    assert [secrets.keys_in(short), secrets.keys_in(long)] == [[], ["twelve-chars"]]
    assert "twelve-chars" not in to_line(episode_of("name", long))


def test_a_short_password_of_a_known_url_is_hidden_in_data(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:hunter2@db/orders")
    secrets.remember_config({"sandbox": {"env": {"QUEUE": "amqp://worker:abc1@queue"}}})
    text = "postgresql://shop:hunter2@db amqp://worker:abc1@queue, but not hunter2 or ftp://user:hunter2@host"
    hidden = text.replace("shop:hunter2", "shop:[redacted]").replace("abc1", "[redacted]")
    assert (secrets.redact_data(text), secrets.redact_bytes(text.encode())) == (hidden, hidden.encode())
    assert secrets.keys_in(text) == ["hunter2", "abc1"]


@pytest.mark.parametrize(
    "text", ["pg://app:${DB_PASSWORD}@db", "pg://app:<your-password>@db", "http://host:80/a?to=me@host"]
)
def test_a_url_without_a_password_stays(text):
    assert secrets.redact(text) == text


def test_the_digest_of_a_sandbox_does_not_depend_on_other_variables(monkeypatch):
    box = {"env": {"ORDER": "created_at_time"}}
    monkeypatch.setenv("SORT_KEY", "created_at_time")
    assert secrets.comparable_config(box, passed=[]) == box


def test_what_is_left_of_a_shortened_key_is_hidden():
    assert secrets.redact(f"'{KEY[:12]}...{KEY[-9:]}'") == "'[redacted]...[redacted]'"
    assert secrets.redact(f"'a {KEY[:-1]}...b'") == "'a [redacted]...b'"
    assert secrets.redact(f"{KEY[:7]}... {KEY[:12]}") == f"{KEY[:7]}... {KEY[:12]}"


def test_a_key_that_holds_another_is_hidden_whole():
    secrets.remember(KEY)
    secrets.remember(f"{KEY}-7Hq2x")
    assert secrets.redact(f"{KEY}-7Hq2x") == "[redacted]"


def test_a_comparable_config_ignores_what_is_remembered(monkeypatch):
    monkeypatch.setenv("MINE", mine := "q7Zx81mm9fK2b")
    config = {"model": KEY, "api_key_env": "MINE", "system_prompt": f"{KEY} {mine} a8Fk2Lq0zP5t"}
    before = secrets.comparable_config(config)
    secrets.remember("a8Fk2Lq0zP5t")
    assert before == config | {"system_prompt": "[redacted] [redacted] a8Fk2Lq0zP5t"}
    assert secrets.comparable_config(config) == before
    assert secrets.public_config(config) == config | {"system_prompt": "[redacted] [redacted] [redacted]"}


def test_a_passed_variable_may_change_between_tries(monkeypatch):
    for value in ("first-value", "a8Fk2Lq0zP5t"):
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


@pytest.mark.parametrize(
    ("variable", "prompt"), [("SORT_KEY", "Sort them."), ("OPENAI_API_KEY", "Sort by created_at_time.")]
)
async def test_a_shell_gets_a_secret_that_is_also_the_tasks_own_text(
    model, tmp_path, monkeypatch, variable, prompt
):
    class Sorts(vf.Task):
        @vf.reward
        def wrote_it(self):
            return (tmp_path / "order").read_text() == "created_at_time\n"

    monkeypatch.setenv(variable, "created_at_time")
    model.plays(Reply(calls=[("bash", {"command": f"echo created_at_time > {tmp_path}/order"})]), "Done.")
    episode = await play(Sorts(prompt=prompt), model, "bash")
    assert (episode.reward, model.calls[0].prompt) == (1, prompt)
    assert "created_at_time" not in to_line(episode)


def test_a_record_is_no_request():
    episode = episode_of("name", KEY)
    episode.task.data = {"token": "word", "tools": {"password": "word"}}
    assert [one.task.data for one in stored_and_served(episode)] == [episode.task.data] * 2


async def test_a_model_gets_a_tools_error_as_it_is(model, monkeypatch):
    class Looks(Echo):
        @vf.tool
        def look_up(self) -> str:
            """Look it up."""
            raise KeyError(f"created_at_time {KEY}")

    monkeypatch.setenv("SORT_KEY", "created_at_time")
    model.plays(Reply(calls=[("look_up", {})]), "x")
    await play(Looks(prompt="x"), model)
    assert "created_at_time [redacted]" in str(model.calls[1].messages)
