"""A call that goes where the app sent it, through the app's own client. We only read along."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_vf.errors import Fault
from pytest_vf.interception.cache.episode import Lookup
from pytest_vf.interception.capture.recognition import AppCall
from pytest_vf.interception.pipeline import Pipeline
from pytest_vf.interception.recorder import Route
from pytest_vf.models.failures import Failure, Kind, classify
from pytest_vf.models.ollama import warn_of_a_cut_prompt
from pytest_vf.models.prices import cost_of
from pytest_vf.models.providers import Endpoint
from pytest_vf.models.replies import (
    MAX_REPLY_BYTES,
    complaint,
    embedding_usage,
    failed_generation,
    parse_reply,
)
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

_LAST_EVENT = re.compile(
    rb'data: ?\[DONE\]|"type": ?"(message_stop|response\.(completed|incomplete|failed))"'
)


class Observed:
    def __init__(self, capture: Any, call: AppCall, lookup: Lookup | None) -> None:
        """Raises what stops the episode, if a limit or the budget forbids the call."""
        self._capture, self._call, self._lookup = capture, call, lookup
        self._pipeline: Pipeline = capture.pipeline
        self._path = self._pipeline.admit(call.request)
        self._status = 0
        self._data = bytearray()
        self._start = time.monotonic()
        self._once = threading.Lock()
        self._decompress: Callable[[bytes], bytes] = bytes
        capture.unfinished.add(self)
        self._pipeline.pause_clock(True)

    def begin(self, status: int, decompress: Callable[[bytes], bytes] = bytes) -> None:
        self._status, self._decompress = status, decompress

    def feed(self, chunk: bytes) -> None:
        """Before the app gets the chunk, since it may stop reading at a stream's last event."""
        if len(self._data) > MAX_REPLY_BYTES:
            return
        self._data += chunk
        if self._data.endswith((b"\n\n", b"\r\n\r\n")):
            start = max(self._data.rfind(b"\ndata:"), 0)
            if _LAST_EVENT.search(self._data, start):
                self.finish()

    def finish(self, *, is_whole: bool = True) -> None:
        if not self._end():
            return
        if not 200 <= self._status < 300:
            self._give_up()
            self.note_failure()
            return
        try:
            self._capture.context.copy().run(self._record, is_whole)
        except Failure as failure:
            self._give_up()
            if not failed_generation(failure.text):
                self._fail(str(failure))
        else:
            self._capture.faults.pop(self._call.raw, None)

    def abandon(self) -> None:
        """The app has stopped reading, or never began."""
        self._status = self._status or 200
        self.finish(is_whole=False)

    def broke(self, error: Exception) -> None:
        if self._end():
            self._give_up()
            status = getattr(error, "status", None)  # aiohttp may raise for it
            self._fail(f"HTTP {status}" if status else f"the connection failed ({type(error).__name__})")

    def note_failure(self) -> None:
        """A long prompt or a model's mistake is the app's to deal with, and a redirect is no failure."""
        if self._status < 400 or failed_generation(text := self._text()):
            return
        if classify(self._status, text) is not Kind.CONTEXT_FULL:
            self._fail(f"HTTP {self._status}: {complaint(text)}")

    def _give_up(self) -> None:
        if self._lookup:
            self._lookup.give_up()

    def _text(self) -> str:
        with suppress(Exception):  # the app's library reports that too
            return self._decompress(bytes(self._data)).decode("utf-8-sig", errors="replace")
        return ""

    def _end(self) -> bool:
        if is_first := self._once.acquire(blocking=False):
            self._capture.unfinished.discard(self)
            self._pipeline.pause_clock(False)
        return is_first

    def _fail(self, problem: str) -> None:
        call = self._call
        self._capture.faults[call.raw] = Fault(
            "provider", f"{call.model or 'The model'} at {call.place}: {problem}"
        )

    def _record(self, is_whole: bool) -> None:
        call = self._call
        pipeline = self._pipeline
        text = self._text()
        seconds = time.monotonic() - self._start
        recorder = pipeline.recorder
        route = Route(call.model, call.model, self._lookup)
        if call.is_embedding:
            reply = _embeddings_in(text) if self._lookup else None
            recorder.add_embedding(route, reply, self._priced(embedding_usage(text)), len(call.raw), seconds)
            return
        if not (call.dialect and call.request):
            recorder.add_unread(call.place)
            return
        try:
            response = parse_reply(call.dialect, text)
        except Failure:
            if not is_whole:
                recorder.add_abandoned(route, len(call.raw), seconds)
            elif _is_of_another_shape(text):
                recorder.add_unread(call.place)
            else:
                raise
        else:
            response = replace(response, usage=self._priced(response.usage), seconds=seconds)
            pipeline.record(call.request, self._path, response, route)
            warn_of_a_cut_prompt(call.request, response, call.url, call.model)

    def _priced(self, usage: Usage | None) -> Usage | None:
        if usage:
            usage.cost = cost_of(
                usage, Endpoint(self._call.model, self._call.url, ()), self._pipeline.routes.price
            )
        return usage


def _embeddings_in(text: str) -> Json | None:
    with suppress(ValueError, KeyError, TypeError):
        reply: Json = json.loads(text)
        return reply if reply["data"] else None
    return None


def _is_of_another_shape(text: str) -> bool:
    """As against a reply that is broken, or that reports an error."""
    with suppress(ValueError, RecursionError, TypeError, AttributeError):
        body = json.loads(text)
        is_ours = "candidates" in body or body.get("error") or body.get("choices") == []
        return bool(body) and not is_ours
    return False
