"""The token-in, token-out upstream, with a real tokenizer and real renderers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_vf as vf
from pytest_vf.models.tokens.servers import _placed
from pytest_vf.records.samples import samples_of
from support.agents import SHELL_TOOLS, config_for, params
from support.episodes import Adding, Echo, listening, play
from support.model_server import error
from support.tokens import SMOL, generated, save_with_qwen3_tags, tokenizer

pytestmark = pytest.mark.heavy

PLAIN = {"server": "vllm", "tokenizer": SMOL}


class ThreeTurns(Echo):
    prompt: str = "third"

    async def run(self, agent):
        async with agent.chat() as chat:
            for text in ("One.", "Two.", "Three."):
                await chat.say(text)


@pytest.fixture(scope="module")
def qwen3(tmp_path_factory):
    folder = save_with_qwen3_tags(tmp_path_factory.mktemp("tokenizer"))
    return {"server": "vllm", "tokenizer": folder, "renderer": {"name": "qwen3"}}


def says(tokens, *pieces):
    """Each piece is tokenized apart from the others."""
    encode = tokenizer(tokens["tokenizer"]).encode
    return [token for piece in (*pieces, "<|im_end|>") for token in encode(piece, add_special_tokens=False)]


def calls(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {json.dumps(arguments)}}}\n</tool_call>'


def the_one_sample(episode, model, replies):
    """Checks it against what the server saw and sampled."""
    assert episode.error is None
    [sample] = samples_of(episode)
    ids = sample["token_ids"].tolist()
    for call, reply in zip(model.calls, replies, strict=True):
        assert ids[: len(seen := call.body["token_ids"] + reply)] == seen
    assert (ids, sample["token_ids"][sample["mask"]].tolist()) == (seen, [t for one in replies for t in one])
    assert sample["logprobs"] == pytest.approx(-sample["token_ids"] * sample["mask"] / 1e5)
    return sample


async def test_turns_extend_the_sampled_ids_even_if_the_tokenizer_would_split_them_otherwise(model):
    replies = [says(PLAIN, *"first"), says(PLAIN, "sec", "ond"), says(PLAIN, "third")]
    assert replies[0] != says(PLAIN, "first")
    model.plays(*map(generated, replies))
    episode = await play(ThreeTurns(), model, tokens=PLAIN, sampling={"temperature": 0.5, "max_tokens": 9})
    sample = the_one_sample(episode, model, replies)
    messages = [{"role": m.role, "content": m.text} for m in episode.traces[0].messages]
    by_template = tokenizer(SMOL).apply_chat_template(messages, tokenize=False)
    assert (tokenizer(SMOL).decode(sample["token_ids"]) + "\n", episode.status) == (by_template, "solved")
    sent = model.calls[0].body["sampling_params"]
    assert sent == {"max_tokens": 9, "temperature": 0.5, "stop_token_ids": replies[0][-1:], "logprobs": 1}
    assert episode.traces[0].usage.output_tokens == sum(map(len, replies))


@pytest.mark.parametrize("renderer", ["default", "qwen3"])
async def test_a_reply_that_was_cut_is_closed_outside_the_mask(model, qwen3, renderer):
    tokens = qwen3 if renderer == "qwen3" else PLAIN
    replies = [says(tokens, *"cut")[:-1], says(tokens, "b"), says(tokens, "third")]
    model.plays(generated(replies[0], "length"), *map(generated, replies[1:]))
    episode = await play(ThreeTurns(), model, tokens=tokens)
    sample = the_one_sample(episode, model, replies)
    assert "cut<|im_end|>\n<|im_start|>user" in tokenizer(tokens["tokenizer"]).decode(sample["token_ids"])
    assert episode.traces[0].calls[0].finish_reason == "length"


async def test_tool_calls_and_reasoning_are_parsed_and_results_are_masked(model, qwen3):
    first = says(
        qwen3, "<think>\nTwo calls.\n</think>\n\n", calls("add", {"n": 1}), "\n", calls("add", {"n": 2})
    )
    replies = [first, says(qwen3, "ok")]
    model.plays(*map(generated, replies))
    episode = await play(Adding(), model, tokens=qwen3)
    sample, asked = the_one_sample(episode, model, replies), episode.traces[0].messages[1]
    assert (episode.state, asked.reasoning, asked.text) == ({"added": [1, 2]}, "Two calls.", "")
    assert len({call.id for call in asked.tool_calls}) == 2
    masked = tokenizer(qwen3["tokenizer"]).decode(sample["token_ids"][~sample["mask"]])
    assert (masked.count("<tool_response>"), '"name": "add"' in masked) == (2, True)


async def test_a_call_that_does_not_parse_stays_text_and_is_scored(model, qwen3):
    model.plays(generated(says(qwen3, '<tool_call>\n{"name": "add", "argu\n</tool_call>')))
    episode = await play(Adding(), model, tokens=qwen3)
    assert (episode.status, episode.state) == ("unsolved", {})
    assert '"argu' in episode.traces[0].last_reply


@pytest.mark.parametrize("harness", params(SHELL_TOOLS))
async def test_an_agent_programs_episode_is_one_sample(model, qwen3, harness):
    tool, parameter = SHELL_TOOLS[harness]
    replies = [
        says(qwen3, "<think>\nHm.\n</think>\n\n", *"Look.\n", calls(tool, {parameter: "echo $((6 * 7))"})),
        says(qwen3, calls(tool, {parameter: "true"})),
        says(qwen3, "ok"),
    ]
    model.plays(*map(generated, replies))
    episode = await play(Echo(prompt="ok"), model, harness, "docker", tokens=qwen3, **config_for(harness))
    sample = the_one_sample(episode, model, replies)
    results = tokenizer(qwen3["tokenizer"]).decode(
        sample["token_ids"][len(model.calls[0].body["token_ids"]) :]
    )
    assert ("42" in results, episode.status) == (True, "solved")


def test_the_cache_gives_the_same_sample_without_a_request(model, tmp_path):
    replies = [says(PLAIN, *"first"), says(PLAIN, "b"), says(PLAIN, "third")]
    model.plays(*map(generated, replies))
    keys = {"model": "m", "base_url": model.url, "tokens": PLAIN, "cache": tmp_path / "cache"}
    for name in ("live", "cached"):
        [episode] = vf.evaluate([ThreeTurns()], out=tmp_path / name, **keys)
        [sample] = samples_of(episode)
        assert sample["token_ids"].tolist() == model.calls[2].body["token_ids"] + replies[2]
    assert (len(model.calls), [call.cached for call in episode.traces[0].calls]) == (3, [True] * 3)


async def test_a_stop_word_is_in_the_ids_and_not_in_the_text(model):
    model.plays(generated(reply := says(PLAIN, "ok", " END")[:-1]))
    episode = await play(Echo(prompt="ok"), model, tokens=PLAIN, sampling={"stop": [" END"]})
    the_one_sample(episode, model, [reply])
    assert episode.status == "solved"


def lacking_a_logprob():
    reply = generated([5, 6])
    reply["choices"][0]["logprobs"]["content"][0]["logprob"] = -9999.0
    return reply


@pytest.mark.parametrize(
    ("answer", "task", "tokens", "cause"),
    [
        (generated([5], "abort"), Echo(prompt="x"), {}, "finish_reason 'abort'"),
        (lacking_a_logprob(), Echo(prompt="x"), {}, "lacks the logprob"),
        ({"choices": [{"finish_reason": "stop"}]}, Echo(prompt="x"), {}, "logprobs"),
        (lambda _: error(404), Echo(prompt="x"), {}, "tokens.server names the kind of server"),
        (None, Adding(), {}, "tokens.renderer.tool_parser"),
        (None, Echo(prompt="x"), {"tokenizer": "/absent"}, "Check tokens.tokenizer"),
        (None, Echo(prompt="x"), {"renderer": {"name": "qwen33"}}, "qwen33"),
    ],
)
async def test_what_gives_no_exact_sample_is_an_error(model, answer, task, tokens, cause):
    model.plays(answer)
    episode = await play(task, model, tokens=PLAIN | tokens, provider={"retries": 0})
    assert (episode.reward, cause in episode.error.message) == (None, True), episode.error.message


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (403, "Scale-out endpoints are disabled.", "--enable-scale-out"),
        (404, "Not Found", "--enable-scale-out"),
        (401, "Unauthorized", "--vf-api-key-env"),
    ],
)
async def test_a_closed_route_of_vllm_is_not_blamed_on_the_key(model, status, message, advice):
    model.plays(lambda _: error(status, message))
    episode = await play(Echo(prompt="x"), model, tokens=PLAIN)
    flags = ("--enable-scale-out", "--vf-api-key-env")
    assert [flag for flag in flags if flag in episode.error.message] == [advice]


async def test_a_prompt_past_the_context_ends_the_episode_with_a_score(model):
    refusal = "The decoder prompt (length 9000) is longer than the maximum model length of 8192."
    model.plays(generated(says(PLAIN, "third")), lambda _: error(400, refusal))
    episode = await play(ThreeTurns(), model, tokens=PLAIN)
    assert (episode.status, episode.traces[0].stop_condition) == ("solved", "context_length")


async def test_what_only_a_chat_server_can_do_is_reported(model):
    model.plays(generated(says(PLAIN, "x")))
    with listening() as told:
        await play(Echo(prompt="x"), model, tokens=PLAIN, sampling={"reasoning_effort": "low"})
    assert ("reasoning_effort" in told[0], "reasoning_effort" in str(model.calls[0].body)) == (True, False)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=12))
def test_a_logprob_of_llama_cpp_is_never_given_to_another_position(steps):
    reported = [{"id": token, "logprob": -at} for at, (token, is_given) in enumerate(steps) if is_given]
    placed = _placed(reported, [token for token, _ in steps])
    assert all(logprob == -at for at, logprob in placed.items())
    assert len(reported) < len(steps) or len(placed) == len(steps)
