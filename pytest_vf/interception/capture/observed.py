"""A captured call that goes where the app sent it, through the app's own client. We only read along."""

import json
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_vf.dialects import aws_events
from pytest_vf.dialects.dialect import Native
from pytest_vf.errors import Fault
from pytest_vf.interception.capture import unread
from pytest_vf.interception.capture.recognition import AppCall, Purpose
from pytest_vf.interception.exchange import Exchange
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure, Kind, classify
from pytest_vf.models.ollama import warn_of_a_cut_prompt
from pytest_vf.models.prices import cost_of, of_embeddings, usage_in
from pytest_vf.models.replies import (
    MAX_REPLY_BYTES,
    complaint,
    embedding_usage,
    failed_generation,
    parse_reply,
    reported_error,
)
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

_LAST_EVENT = re.compile(
    rb'^data: ?(\[DONE\]|.*"type": ?"(message_stop|response\.(completed|incomplete|failed))")', re.MULTILINE
)
_NOT_ANSWERS = (401, 402, 403, 407, 408, 429)
"""The statuses below 500 that tell of the account or the server, and so are no answer to a request."""


class Observed:
    """Collects a response as the app reads it, and ends the exchange with what came.

    The library's wrapper calls `begin` with the status and `feed` with each chunk. Then it calls `finish`,
    `abandon` or `broke`, of which only the first counts.
    """

    def __init__(self, capture: Any, call: AppCall, exchange: Exchange) -> None:
        self._capture = capture
        self._call = call
        self._exchange = exchange
        self._endpoint = Endpoint(call.model, call.url, ())
        self._price = capture.pipeline.routes.price
        self._status = 0
        self._headers: Mapping[str, str] = {}
        self._data = bytearray()
        self._examined = 0
        """How much of the data has been searched for an event that ends the stream."""
        self._once = threading.Lock()
        self._decompress: Callable[[bytes], bytes] = bytes
        capture.unfinished.add(self)

    def begin(
        self, status: int, headers: Mapping[str, str], decompress: Callable[[bytes], bytes] = bytes
    ) -> None:
        self._status = status
        self._headers = headers
        self._decompress = decompress

    def feed(self, chunk: bytes) -> None:
        """Take a chunk before the app gets it, since SDKs stop reading at the last event or at an error."""
        if len(self._data) > MAX_REPLY_BYTES:
            return
        self._data += chunk
        events = self._new_events(chunk)
        has_failed = b"error" in events and reported_error(events.decode(errors="replace"))
        if has_failed or _LAST_EVENT.search(events):
            self.finish()

    def finish(self, *, is_whole: bool = True) -> None:
        if not self._claim_ending():
            return
        if not self._is_an_answer():
            self._exchange.end_without_reply()
            self.note_failure()
            return
        try:
            self._capture.context.copy().run(self._end_exchange, is_whole)
        except Failure as failure:
            self._exchange.end_without_reply()
            self._note_unless_the_apps(failure.kind, failure.text, str(failure))
            faults = self._capture.faults
            if failure.has_side_effects and self._identity in faults:
                faults[object()] = faults.pop(self._identity)  # no retry makes up for a tool use that is lost
        else:
            self._capture.faults.pop(self._identity, None)

    def abandon(self) -> None:
        """End a call whose response the app has stopped reading, or never began to read."""
        self._status = self._status or 200
        self.finish(is_whole=False)

    def broke(self, error: Exception) -> None:
        """End a call for which the app's library raised an error."""
        if self._claim_ending():
            self._exchange.end_without_reply()
            if status := getattr(error, "status", None):  # aiohttp may raise for it
                self._note_fault(f"HTTP {status}")
            else:
                self._note_fault(f"the connection failed ({type(error).__name__})")

    def note_failure(self) -> None:
        """Note an HTTP error as a fault."""
        if self._status >= 400 and not self._is_an_answer():
            text = self._text()
            problem = f"HTTP {self._status}: {complaint(text)}"
            self._note_unless_the_apps(classify(self._status, text), text, problem)

    @property
    def _identity(self) -> object:
        """What a retry has in common with this call. A body that names its model may go to another server."""
        call = self._call
        return (call.url, call.raw) if call.is_unread else call.raw

    def _is_an_answer(self) -> bool:
        """Whether the status is no failure. A search that finds nothing may well answer with 404."""
        if self._call.purpose in (Purpose.HOUSEKEEPING, Purpose.TOOL):
            return self._status < 500 and self._status not in _NOT_ANSWERS
        return 200 <= self._status < 300

    def _new_events(self, chunk: bytes) -> bytes:
        """Give the events of a model's stream that this chunk has made whole."""
        media_type = self._headers.get("content-type", "")
        if self._call.purpose is not Purpose.REPLY:
            return b""
        if media_type == aws_events.MEDIA_TYPE:
            events, size = aws_events.to_sse(bytes(self._data[self._examined :]))
            self._examined += size
            return events
        if self._call.is_unread and not media_type.startswith("text/event-stream"):
            return b""
        recent = max(self._examined, len(self._data) - len(chunk) - 3)
        end = max(self._data.rfind(b"\n\n", recent), self._data.rfind(b"\n\r\n", recent))
        if end < 0:
            return b""
        events = bytes(self._data[self._examined : end])
        self._examined = end + 1
        return events

    def _note_unless_the_apps(self, kind: Kind, text: str, problem: str) -> None:
        """Note a fault, unless it is a long prompt or a model's mistake, which the app must deal with."""
        if kind is not Kind.CONTEXT_FULL and not failed_generation(text):
            self._note_fault(problem)

    def _claim_ending(self) -> bool:
        """Give True to the first caller only."""
        self._capture.unfinished.discard(self)
        return self._once.acquire(blocking=False)

    def _note_fault(self, problem: str) -> None:
        call = self._call
        if call.is_a_probe:
            return
        subject = call.model or ("The server" if call.purpose is Purpose.TOOL else "The model")
        self._capture.faults[self._identity] = Fault("provider", f"{subject} at {call.place}: {problem}")

    def _body(self) -> bytes | None:
        with suppress(Exception):  # the app's library reports that too
            return self._decompress(bytes(self._data))
        return None

    def _text(self) -> str:
        body = self._body() or b""
        if self._headers.get("content-type") == aws_events.MEDIA_TYPE:
            body, _ = aws_events.to_sse(body)
        return body.decode("utf-8-sig", errors="replace")

    def _end_exchange(self, is_whole: bool) -> None:
        call = self._call
        exchange = self._exchange
        seconds = exchange.seconds
        text = self._text()
        size = len(call.raw or b"")
        if call.is_embedding:
            reply = _embeddings_in(text) if exchange.has_cache else None  # vectors are slow to parse
            exchange.end_with_embedding(reply, self._priced(embedding_usage(text), of_embeddings(text)), size)
            return
        if not (call.dialect and call.request):
            self._end_unread(text, is_whole)
            return
        try:
            response = parse_reply(call.dialect, text)
        except Failure as error:
            if error.is_unusable_reply:
                raise
            if failure := reported_error(text):
                raise failure from None
            if not is_whole:
                exchange.end_abandoned(size)
            elif _is_of_another_api(text):
                exchange.end_in_another_api(call.place)
            else:
                raise
        else:
            response = replace(response, usage=self._priced(response.usage, response.native), seconds=seconds)
            exchange.end_with_reply(response)
            warn_of_a_cut_prompt(call.request, response, call.url, call.model)

    def _end_unread(self, text: str, is_whole: bool) -> None:
        if self._call.purpose is Purpose.REPLY and (failure := reported_error(text)):
            raise failure
        entry = None
        if is_whole and self._exchange.has_cache and len(self._data) <= MAX_REPLY_BYTES:
            body = self._body()
            if body is not None:
                entry = unread.to_entry(unread.Reply(self._status, self._headers, body))
        reply = unread.for_its_usage(self._call, text) if is_whole else None
        self._exchange.end_unread(entry, usage_in(reply, self._endpoint, self._price) if reply else None)

    def _priced(self, usage: Usage | None, reply: Native | None) -> Usage | None:
        if usage:
            usage.cost = cost_of(usage, self._endpoint, self._price, reply)
        return usage


def _embeddings_in(text: str) -> Json | None:
    with suppress(ValueError, KeyError, TypeError):
        reply: Json = json.loads(text)
        return reply if reply["data"] else None
    return None


def _is_of_another_api(text: str) -> bool:
    """Whether a reply is sound JSON of an API that we do not know, and neither broken nor an error."""
    with suppress(ValueError, RecursionError, TypeError, AttributeError):
        body = json.loads(text)
        is_known_failure = "candidates" in body or body.get("error") or body.get("choices") == []
        return bool(body) and not is_known_failure
    return False
