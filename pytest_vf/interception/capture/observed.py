"""A captured call that goes where the app sent it, through the app's own client. We only read along."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pytest_vf.errors import Fault
from pytest_vf.interception.capture.recognition import AppCall
from pytest_vf.interception.exchange import Exchange
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure, Kind, classify
from pytest_vf.models.ollama import warn_of_a_cut_prompt
from pytest_vf.models.prices import cost_of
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
    """Collects a response as the app reads it, and ends the exchange with what came.

    The library's wrapper calls `begin` with the status and `feed` with each chunk. Then it calls `finish`,
    `abandon` or `broke`, of which only the first counts.
    """

    def __init__(self, capture: Any, call: AppCall, exchange: Exchange) -> None:
        self._capture = capture
        self._call = call
        self._exchange = exchange
        self._status = 0
        self._data = bytearray()
        self._once = threading.Lock()
        self._decompress: Callable[[bytes], bytes] = bytes
        capture.unfinished.add(self)

    def begin(self, status: int, decompress: Callable[[bytes], bytes] = bytes) -> None:
        self._status = status
        self._decompress = decompress

    def feed(self, chunk: bytes) -> None:
        """Take a chunk before the app gets it, since the app may stop reading at a stream's last event."""
        if len(self._data) > MAX_REPLY_BYTES:
            return
        self._data += chunk
        if self._data.endswith((b"\n\n", b"\r\n\r\n")):
            start = max(self._data.rfind(b"\ndata:"), 0)
            if _LAST_EVENT.search(self._data, start):
                self.finish()

    def finish(self, *, is_whole: bool = True) -> None:
        if not self._claim_ending():
            return
        if not 200 <= self._status < 300:
            self._exchange.end_without_reply()
            self.note_failure()
            return
        try:
            self._capture.context.copy().run(self._end_exchange, is_whole)
        except Failure as failure:
            self._exchange.end_without_reply()
            if not failed_generation(failure.text):
                self._note_fault(str(failure))
        else:
            self._capture.faults.pop(self._call.raw, None)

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
        """Note an HTTP error as a fault. A long prompt or a model's mistake is the app's to deal with."""
        if self._status < 400:
            return
        text = self._text()
        if not failed_generation(text) and classify(self._status, text) is not Kind.CONTEXT_FULL:
            self._note_fault(f"HTTP {self._status}: {complaint(text)}")

    def _claim_ending(self) -> bool:
        """Give True to the first caller only."""
        self._capture.unfinished.discard(self)
        return self._once.acquire(blocking=False)

    def _note_fault(self, problem: str) -> None:
        call = self._call
        message = f"{call.model or 'The model'} at {call.place}: {problem}"
        self._capture.faults[call.raw] = Fault("provider", message)

    def _text(self) -> str:
        with suppress(Exception):  # the app's library reports that too
            return self._decompress(bytes(self._data)).decode("utf-8-sig", errors="replace")
        return ""

    def _end_exchange(self, is_whole: bool) -> None:
        call = self._call
        exchange = self._exchange
        seconds = exchange.seconds
        text = self._text()
        if call.is_embedding:
            reply = _embeddings_in(text) if exchange.has_cache else None  # vectors are slow to parse
            exchange.end_with_embedding(reply, self._priced(embedding_usage(text)), len(call.raw))
            return
        if not (call.dialect and call.request):
            exchange.end_unread(call.place)
            return
        try:
            response = parse_reply(call.dialect, text)
        except Failure:
            if not is_whole:
                exchange.end_abandoned(len(call.raw))
            elif _is_of_another_api(text):
                exchange.end_unread(call.place)
            else:
                raise
        else:
            response = replace(response, usage=self._priced(response.usage), seconds=seconds)
            exchange.end_with_reply(response)
            warn_of_a_cut_prompt(call.request, response, call.url, call.model)

    def _priced(self, usage: Usage | None) -> Usage | None:
        if usage:
            endpoint = Endpoint(self._call.model, self._call.url, ())
            usage.cost = cost_of(usage, endpoint, self._capture.pipeline.routes.price)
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
