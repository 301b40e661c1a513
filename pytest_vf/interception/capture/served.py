"""A call that we answer: from another model, or from the app's own with a changed request."""

import asyncio
import json
from concurrent.futures import Future
from typing import Any, NamedTuple

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import RELAYED_HEADERS, Response
from pytest_vf.errors import Fault
from pytest_vf.interception.cache.episode import Lookup
from pytest_vf.interception.capture.recognition import AppCall
from pytest_vf.interception.pipeline import ENDED_STATUS, Pipeline
from pytest_vf.interception.recorder import Route
from pytest_vf.models.providers import Endpoint
from pytest_vf.notices import tell
from pytest_vf.records.messages import Json

_OF_ONE_CONNECTION = (
    "host",
    "content-length",
    "content-type",
    "accept-encoding",
    "connection",
    "transfer-encoding",
)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Served:
    def __init__(self, capture: Any, call: AppCall) -> None:
        self._capture, self._call = capture, call
        self._pipeline: Pipeline = capture.pipeline

    def reply(self) -> Reply:
        if self._pipeline.is_on_its_loop:
            problem = "An async function made a blocking model call, which cannot be sent to another model."
            self._pipeline.end(Fault("harness", f"{problem} Use a plain def, or asyncio.to_thread."))
            return self._refusal()
        return self._start().result()

    async def reply_later(self) -> Reply:
        return await asyncio.wrap_future(self._start())

    def abandon(self) -> None:
        self._work.cancel()

    def _start(self) -> Future[Reply]:
        start = self._capture.context.copy().run
        work: Future[Reply] = start(asyncio.run_coroutine_threadsafe, self._serve(), self._pipeline.loop)
        self._work = work
        self._capture.unfinished.add(self)
        self._work.add_done_callback(lambda _: self._capture.unfinished.discard(self))
        return work

    async def _serve(self) -> Reply:
        try:
            return await self._answer()
        except Fault as fault:
            self._pipeline.end(fault)
            return self._refusal()

    async def _answer(self) -> Reply:
        call, pipeline = self._call, self._pipeline
        pipeline.raise_if_ended()
        upstream = pipeline.upstream_for(call.model, call.is_embedding)
        if upstream and upstream.name not in (call.model, "replay"):
            tell(f"{upstream.name} replaces {call.model}")
        if not (call.dialect and call.request and call.request.native):
            return _json(200, await pipeline.embed(call.body, upstream))
        dialect, native = call.dialect, call.request.native
        if upstream:  # which must not get the app's key
            native.headers = {name: call.headers[name] for name in RELAYED_HEADERS if name in call.headers}
        else:
            native.headers = {k: v for k, v in call.headers.items() if k not in _OF_ONE_CONNECTION}
            upstream = pipeline.routes.connect(
                Endpoint(call.model, call.url, (dialect.name,), full_name=call.full_name)
            )
        return self._written(await pipeline.call(call.request, upstream))

    def _written(self, response: Response) -> Reply:
        call, dialect = self._call, self._call.dialect
        assert dialect
        assert call.request
        body = dialect.body_of(response, call.body)
        if not call.request.stream:
            return _json(200, body)
        return Reply(
            200, {"content-type": "text/event-stream"}, b"".join(dialect.write_stream(body, call.body))
        )

    def _refusal(self) -> Reply:
        dialect = self._call.dialect or DIALECTS["chat"]
        reason = str(self._pipeline.reason).partition("\n")[0]
        return _json(
            ENDED_STATUS, dialect.write_error(ENDED_STATUS, f"pytest-vf ended the episode: {reason}")
        )


class FromCache(Served):
    def __init__(self, capture: Any, call: AppCall, lookup: Lookup) -> None:
        super().__init__(capture, call)
        self._lookup = lookup

    def reply(self) -> Reply:
        call, pipeline, lookup = self._call, self._pipeline, self._lookup
        path = pipeline.admit(call.request)
        route = Route(call.model, call.model, lookup)
        if call.request is None:
            return _json(200, pipeline.recorder.add_cached_embedding(route))
        try:
            response = lookup.response()
        except Fault as fault:
            pipeline.end(fault)
            return self._refusal()
        pipeline.record(call.request, path, response, route)
        return self._written(response)

    async def reply_later(self) -> Reply:
        return self.reply()


def _json(status: int, body: Json) -> Reply:
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Reply(status, headers, json.dumps(body).encode())
