"""The routes at which vLLM and llama.cpp take token ids."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pytest_vf.dialects.dialect import WireError
from pytest_vf.records.messages import Json

Post = Callable[[str, Json], Awaitable[Any]]
"""Posts a body to a path from the server's root, and returns the reply's JSON."""
_UNKNOWN_LOGPROB = -9999.0
_PLAIN_SAMPLING = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
"""Settings that leave the model's distribution as it is, as a trainer assumes. llama.cpp's own narrow it."""
_ALL_TOKENS = 1 << 20


class Sampled(NamedTuple):
    ids: list[int]
    logprobs: list[float]
    is_cut: bool


async def from_vllm(
    post: Post, model: str, prompt: list[int], stop_ids: list[int], sampling: Json
) -> Sampled:
    # Some versions stop after 16 tokens unless the limit is null.
    parameters = {"max_tokens": None, **sampling, "stop_token_ids": stop_ids, "logprobs": 1}
    reply = await post(
        "/inference/v1/generate", {"model": model, "token_ids": prompt, "sampling_params": parameters}
    )
    [choice] = reply["choices"]
    if choice["finish_reason"] not in ("stop", "length"):
        raise WireError(f"the reply ended with finish_reason {choice['finish_reason']!r}")
    logprobs = [float(token["logprob"]) for token in choice["logprobs"]["content"]]
    if len(logprobs) != len(choice["token_ids"]) or _UNKNOWN_LOGPROB in logprobs:
        raise WireError("the reply lacks the logprob of a token")
    return Sampled(choice["token_ids"], logprobs, choice["finish_reason"] == "length")


async def from_llama_cpp(
    post: Post, model: str, prompt: list[int], stop_ids: list[int], sampling: Json
) -> Sampled:
    own = {"n_predict" if name == "max_tokens" else name: value for name, value in sampling.items()}
    asked = {"model": model, "prompt": prompt, "return_tokens": True, "n_probs": 1}
    reply = await post("/completion", _PLAIN_SAMPLING | own | asked)
    ids = reply["tokens"]
    is_cut = reply["stop_type"] == "limit"
    if reply["tokens_evaluated"] != len(prompt) or (reply["truncated"] and not is_cut):
        raise WireError("the server dropped a part of the prompt; start it with a larger --ctx-size")
    logprobs = _placed(reply.get("completion_probabilities", []), ids)
    for at, token in enumerate(ids):
        if at not in logprobs:
            logprobs[at] = await _logprob_of(token, post, asked | {"prompt": prompt + ids[:at]}, stop_ids[0])
    return Sampled(ids, [logprobs[at] for at in range(len(ids))], is_cut)


def _placed(given: list[Json], ids: list[int]) -> dict[int, float]:
    """Return the logprobs that llama.cpp gave, by the position of their tokens.

    It leaves out each token that ends inside a character or is part of a stop word. One byte can end a
    character and also stand inside the next, so a logprob is placed only if its earliest and its latest
    possible position agree.
    """
    forwards = iter(range(len(ids)))
    backwards = reversed(range(len(ids)))
    earliest = [next((at for at in forwards if ids[at] == one["id"]), -1) for one in given]
    latest = [next((at for at in backwards if ids[at] == one["id"]), -2) for one in reversed(given)]
    places = zip(given, earliest, reversed(latest), strict=True)
    return {first: float(one["logprob"]) for one, first, last in places if first == last}


async def _logprob_of(token: int, post: Post, asked: Json, stop_id: int) -> float:
    """Ask for the logprob of a token that the server left out.

    We force a step that it does report. That lists the candidates as they were before the bias.
    """
    for candidates in (256, _ALL_TOKENS):
        forced = {"n_predict": 1, "n_probs": candidates, "temperature": 0, "logit_bias": [[stop_id, 1000]]}
        [step] = (await post("/completion", asked | forced))["completion_probabilities"]
        for candidate in step["top_logprobs"]:
            if candidate["id"] == token:
                return float(candidate["logprob"])
    raise WireError("the reply lacks the logprob of a token")


SERVERS = {"vllm": from_vllm, "llama.cpp": from_llama_cpp}
