"""Samples from a model that is being trained in this process, behind vLLM's route for token ids."""

import asyncio
import socket
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from secrets import token_urlsafe
from typing import Any

from aiohttp import web

from pytest_vf.records.messages import Json

_QUIET_SECONDS = 0.05
_MOST_AT_ONCE = 64


@dataclass
class _Generation:
    """One request, with the tokens that have been sampled for it so far."""

    prompt: list[int]
    sampling: Json
    answer: Future[Json] = field(default_factory=Future)
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class WeightsServer:
    """A server for the weights. Requests arrive on the episodes' loop, and the trainer's thread answers."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        # A secret path, so that no other user of this machine can reach the weights.
        self._path = f"/{token_urlsafe()}"
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}{self._path}/v1"
        self._waiting: SimpleQueue[_Generation] = SimpleQueue()
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post(f"{self._path}/inference/v1/generate", self._generate)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)

    async def start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=1024).start()

    async def close(self) -> None:
        await self._runner.cleanup()

    def answer_until(self, played: Future[Any], model: Any, tokenizer: Any) -> None:
        """Answer requests in batches, on this thread, until `played` is done."""
        was_training = model.training
        model.eval()
        try:
            while not played.done():
                batch: list[_Generation] = []
                with suppress(Empty):
                    while len(batch) < _MOST_AT_ONCE:
                        batch.append(self._waiting.get(timeout=_QUIET_SECONDS))
                not_cancelled = [one for one in batch if one.answer.set_running_or_notify_cancel()]
                _sample(not_cancelled, model, tokenizer)
        finally:
            model.train(was_training)

    async def _generate(self, request: web.Request) -> web.Response:
        body = await request.json()
        generation = _Generation(body["token_ids"], body["sampling_params"])
        self._waiting.put(generation)
        answer = await asyncio.wrap_future(generation.answer)
        return web.json_response(answer, status=400 if "error" in answer else 200)


def _sample(batch: list[_Generation], model: Any, tokenizer: Any) -> None:
    """Answer a batch of requests, a token at a time.

    The model's own `generate` would apply the checkpoint's top_k and penalties, and keep every step's logits.
    """
    import torch

    context = getattr(model.config, "max_position_embeddings", float("inf"))
    for one in batch:
        if len(one.prompt) >= context:
            one.answer.set_result({"error": {"message": f"The maximum context length is {context} tokens."}})
    batch = [one for one in batch if not one.answer.done()]
    if not batch:
        return
    width = max(len(one.prompt) for one in batch)
    padded = [[0] * (width - len(one.prompt)) + one.prompt for one in batch]
    cache = None
    unseen = torch.tensor(padded, device=model.device)  # the tokens that are not yet in the cache
    mask = torch.tensor([[at >= width - len(one.prompt) for at in range(width)] for one in batch]).to(unseen)
    while not all(one.answer.done() for one in batch):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -unseen.shape[1] :]
        inputs = {"input_ids": unseen, "attention_mask": mask, "position_ids": positions}
        with torch.no_grad():
            step = model(**inputs, past_key_values=cache, use_cache=True, logits_to_keep=1)
        for one, logits in zip(batch, step.logits[:, -1].float(), strict=True):
            if not one.answer.done():
                _extend(one, logits, tokenizer, context)
        cache = step.past_key_values
        unseen = torch.tensor([one.ids[-1:] for one in batch]).to(unseen)
        mask = torch.cat([mask, torch.ones_like(unseen)], 1)


def _extend(one: _Generation, logits: Any, tokenizer: Any, context: float) -> None:
    """Sample the next token of a request, and answer it if that was the last."""
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    sampling = one.sampling
    scores = logits[None] / sampling["temperature"]
    if sampling.get("top_k"):
        scores = TopKLogitsWarper(sampling["top_k"])(None, scores)
    if sampling["top_p"] < 1:
        scores = TopPLogitsWarper(sampling["top_p"])(None, scores)
    token = int(scores[0].softmax(-1).multinomial(1))
    one.ids.append(token)
    # TRL wants the logprobs of the distribution that was sampled, as in vLLM's mode `processed_logprobs`.
    one.logprobs.append(float(scores[0].log_softmax(-1)[token]))
    text = tokenizer.decode(one.ids) if sampling.get("stop") else ""
    has_stop_word = any(stop in text for stop in sampling.get("stop") or ())
    has_stopped = has_stop_word or token in sampling["stop_token_ids"]
    if has_stopped or len(one.ids) == sampling["max_tokens"] or len(one.prompt) + len(one.ids) >= context:
        logprobs = {"content": [{"logprob": logprob} for logprob in one.logprobs]}
        choice = {
            "token_ids": one.ids,
            "logprobs": logprobs,
            "finish_reason": "stop" if has_stopped else "length",
        }
        one.answer.set_result({"choices": [choice]})
