"""A model behind a route for token ids. To the pipeline it looks like a chat server that returns ids."""

import json
from importlib.util import find_spec
from typing import Any

from pytest_vf.config.settings import Price, Provider, Sampling, Tokens
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, Response, WireError, reading
from pytest_vf.errors import ConfigError, Fault, describe, needs_extra
from pytest_vf.models.adapting import Adaptation
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.http import Connection
from pytest_vf.models.outgoing import Outgoing, prepare
from pytest_vf.models.remote import Remote
from pytest_vf.models.throttle import Pace
from pytest_vf.models.tokens.rendering import Rendering
from pytest_vf.models.tokens.servers import SERVERS
from pytest_vf.models.upstream import Sent
from pytest_vf.records.messages import Json
from pytest_vf.threads import in_thread, once

_CHAT = DIALECTS["chat"]
_NOT_SAMPLING = ("model", "messages", "tools", "return_token_ids", "logprobs")
_UNENFORCED = {
    "response_format": None,
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning_effort": None,
    "verbosity": None,
}
"""The options that only a chat server can enforce, each with the value that asks for nothing."""


class _ForRendering(Adaptation):
    """Writes every request as a chat completion for our renderer, and learns nothing from refusals."""

    def prepare(
        self, request: Request, sampling: Sampling, *, stream: bool, continues: bool = False
    ) -> Outgoing:
        out = prepare(request, sampling, self.endpoint.model, _CHAT, may_relay=False)
        for name, default in _UNENFORCED.items():
            if out.body.pop(name, default) != default:
                out.lost.append(name)
        return out

    def after(self, failure: Failure, request: Request, sent: Outgoing) -> None:
        return None


class TokenRemote(Remote):
    takes_tokens = True
    _connection: Connection

    def __init__(
        self, endpoint: Endpoint, settings: Provider, price: Price, tokens: Tokens, pace: Pace | None
    ) -> None:
        if not find_spec("renderers"):
            raise ConfigError(needs_extra("tokens.server", "renderers"))
        if endpoint.provider or endpoint.scheme == "litellm" or endpoint.full_name.startswith("local:"):
            raise ConfigError("tokens.server is for a server of your own. Name that with --vf-base-url.")
        super().__init__(endpoint, settings, price, pace=pace)
        self._adaptation = _ForRendering(endpoint)
        self._generate = SERVERS[tokens.server or ""]
        tokenizer = tokens.tokenizer or endpoint.model
        self._rendered_by = (tokenizer, json.dumps(tokens.renderer, sort_keys=True))

    def as_sent(self, request: Request, sampling: Sampling) -> Sent:
        sent = self._adaptation.prepare(request, sampling, stream=False)
        self._report_lost(sent)
        body = sent.body | {"rendered_by": list(self._rendered_by)}
        return Sent(self.full_name, _CHAT.name, body, self._endpoint.base_url)

    async def _send(self, request: Request, sent: Outgoing) -> Response:
        rendering = await once(Rendering, *self._rendered_by)
        body = sent.body
        try:
            prompt = await in_thread(rendering.prompt_of, body, request.earlier_tokens)
        except Fault:
            raise
        except Exception as error:  # a chat template may raise anything
            raise Failure(Kind.REJECTED, f"the conversation cannot be rendered: {describe(error)}") from None
        sampling = {name: value for name, value in body.items() if name not in _NOT_SAMPLING}
        try:
            with reading("the reply"):
                ids, logprobs, is_cut = await self._generate(
                    self._post, self.name, prompt, rendering.stop_ids, sampling
                )
        except WireError as error:
            raise Failure(Kind.TRANSIENT, str(error)) from None
        choice = {
            "message": await in_thread(rendering.message_of, prompt, ids, body),
            "finish_reason": "length" if is_cut else "stop",
            "token_ids": ids,
            "logprobs": {"content": [{"logprob": logprob} for logprob in logprobs]},
        }
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        return _CHAT.read_response({"choices": [choice], "prompt_token_ids": prompt, "usage": usage})

    async def _post(self, path: str, body: Json) -> Any:
        return json.loads(await self._connection.post_at_root(path, body))

    def _advice(self, failure: Failure, fatal: bool) -> str:
        if failure.status == 403 and "scale-out" in str(failure).lower():  # a wrong key gets a 401
            return "vLLM takes token ids only if it is started with --enable-scale-out."
        if failure.status == 404:
            advice = "Check --vf-model, and that tokens.server names the kind of server at --vf-base-url."
            return f"{advice} vLLM needs --enable-scale-out."
        return super()._advice(failure, fatal)
