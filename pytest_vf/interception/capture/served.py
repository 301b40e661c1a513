"""A captured call that we answer: from the cache, from another model, or with a changed request."""

import asyncio
import json
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from pytest_vf.dialects import DIALECTS, aws_events, messages_clouds
from pytest_vf.dialects.dialect import RELAYED_HEADERS, Response
from pytest_vf.errors import Fault
from pytest_vf.interception.capture.recognition import AppCall
from pytest_vf.interception.capture.unread import Reply, from_entry
from pytest_vf.interception.exchange import Exchange
from pytest_vf.interception.pipeline import ENDED_STATUS, Pipeline
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.notices import tell
from pytest_vf.records.messages import Json

_CONNECTION_HEADERS = (
    "host",
    "content-length",
    "content-type",
    "accept-encoding",
    "connection",
    "transfer-encoding",
)
_SIGNED = "AWS4-"
"""How the `Authorization` header starts if it holds a signature of the request's body."""


class Served:
    """A call whose reply the pipeline fetches on its event loop, while the app waits."""

    def __init__(self, capture: Any, call: AppCall) -> None:
        self._capture = capture
        self._call = call
        self._pipeline: Pipeline = capture.pipeline

    def reply(self) -> Reply:
        if self._pipeline.is_on_its_loop:
            problem = "An async function made a blocking model call, which cannot be sent to another model."
            self._pipeline.end(Fault("harness", f"{problem} Use a plain def, or asyncio.to_thread."))
            return refusal(self._call, self._pipeline.reason)
        return self._start().result()

    async def reply_later(self) -> Reply:
        return await asyncio.wrap_future(self._start())

    def abandon(self) -> None:
        self._work.cancel()

    def _start(self) -> Future[Reply]:
        context = self._capture.context.copy()
        loop = self._pipeline.loop
        work: Future[Reply] = context.run(asyncio.run_coroutine_threadsafe, self._serve(), loop)
        self._work = work
        self._capture.unfinished.add(self)
        work.add_done_callback(lambda _: self._capture.unfinished.discard(self))
        return work

    async def _serve(self) -> Reply:
        try:
            return await self._answer()
        except Fault as fault:
            self._pipeline.end(fault)
            return refusal(self._call, self._pipeline.reason)

    async def _answer(self) -> Reply:
        call = self._call
        pipeline = self._pipeline
        pipeline.raise_if_ended()
        upstream = pipeline.upstream_for(call.model, call.is_embedding)
        if upstream and upstream.full_name and upstream.name != call.model:
            tell(f"{upstream.name} replaces {call.model or 'the model at ' + call.place}")
        if not (call.dialect and call.request and call.request.native):
            return _json(200, await pipeline.embed(call.body, upstream))
        if upstream:  # another model must not get the app's key
            headers = {name: call.headers[name] for name in RELAYED_HEADERS if name in call.headers}
        elif call.headers.get("authorization", "").startswith(_SIGNED):
            raise Fault(
                "harness",
                f"The request to {call.place} is signed, so sampling, system_prompt and a task's hooks "
                "cannot change it. Make the change in the app, use a Bedrock API key, or name a model.",
            )
        else:
            call.request.native.body = call.body  # which has the fields that only a cloud takes
            headers = {name: value for name, value in call.headers.items() if name not in _CONNECTION_HEADERS}
            apps_own = Endpoint(call.model, call.url, (call.dialect.name,), full_name=call.full_name)
            upstream = pipeline.routes.connect(apps_own)
        call.request.native.headers = headers
        return _in_apps_dialect(call, await pipeline.call(call.request, upstream))


def from_cache(call: AppCall, exchange: Exchange) -> Reply:
    """End an exchange that is a hit, and give its reply."""
    if call.is_unread:
        try:
            return from_entry(exchange.end_with_cached_bytes())
        except (AttributeError, KeyError, TypeError, ValueError):
            problem = f"The cached reply from {call.place} is damaged."
            raise Fault("provider", f"{problem} Ask for it again with --vf-cache-mode=refresh.") from None
    if call.is_embedding:
        return _json(200, exchange.end_with_cached_embedding())
    response = exchange.cached_reply()
    exchange.end_with_reply(response)
    return _in_apps_dialect(call, response)


def refusal(call: AppCall, reason: object) -> Reply:
    """Give the HTTP error that tells the app why its episode has ended."""
    dialect = call.dialect or DIALECTS["chat"]
    first_line = str(reason).partition("\n")[0]
    message = f"pytest-vf ended the episode: {first_line}"
    error = dialect.write_error(ENDED_STATUS, message)
    return _json(ENDED_STATUS, error | {"message": message})  # which is where boto3 looks


def _in_apps_dialect(call: AppCall, response: Response) -> Reply:
    assert call.dialect
    assert call.request
    body = call.dialect.body_of(response, call.body)
    if not call.request.stream:
        return _json(200, body)
    events = call.dialect.write_stream(body, call.body)
    if messages_clouds.BEDROCK.search(urlsplit(call.url).path):
        return Reply(200, {"content-type": aws_events.MEDIA_TYPE}, aws_events.from_sse(events))
    return Reply(200, {"content-type": "text/event-stream"}, b"".join(events))


def _json(status: int, body: Json) -> Reply:
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Reply(status, headers, json.dumps(body).encode())
