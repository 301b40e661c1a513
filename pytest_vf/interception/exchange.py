"""One model call, from the moment that its pipeline admits it until it is recorded."""

import json
import time
from collections.abc import Callable
from typing import Any

from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Stopped
from pytest_vf.interception.cache.episode_cache import Lookup
from pytest_vf.interception.counting import tokens_in
from pytest_vf.interception.recorder import Recorder, ending_of
from pytest_vf.models.replies import embedding_usage
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import Call, Usage


class Exchange:
    """A call that `Pipeline.begin` has admitted. Whoever began it calls one `end_` method, on any thread.

    Ending it starts the agent's clock again, charges the budget, adds the call to the trace, and gives its
    reply to the cache. The exchange does not know who fetched that reply, or how.
    """

    def __init__(
        self,
        recorder: Recorder,
        *,
        requested: str,
        model: str,
        request: Request | None,
        path: list[int],
        turn: int,
        lookup: Lookup | None,
        on_end: Callable[["Exchange"], None],
    ) -> None:
        self.turn = turn
        """How many turns the trace had taken before this call."""
        self._recorder = recorder
        self._requested = requested
        self._model = model
        self._request = request
        self._path = path
        self._lookup = lookup
        self._on_end = on_end
        self._start = time.monotonic()
        self.billed_at: str | None = None
        """The place of a call that we cannot read, if a model bills for it."""
        self.is_late = False
        """Whether the task's time ran out before the reply came."""

    @property
    def is_hit(self) -> bool:
        """Whether the cache has the reply, so that no model needs to be asked."""
        return self._lookup is not None and self._lookup.is_hit

    @property
    def has_cache(self) -> bool:
        """Whether there is a cache for this call."""
        return self._lookup is not None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def cached_reply(self) -> Response:
        """Give the reply of a hit."""
        assert self._lookup
        assert self._lookup.response
        return self._lookup.response

    def mark_late(self, time_limit: float) -> None:
        """Note that the task's time has run out. The cache keeps that in place of a reply."""
        self.is_late = True
        if self._lookup:
            self._lookup.store_timeout(time_limit)

    def end_with_reply(self, response: Response, shown: Message | None = None) -> None:
        """Record the model's reply. `shown` is what the agent gets, if an intercept has changed that."""
        assert self._request
        self._on_end(self)
        shown = shown or response.message
        self._recorder.count_reply(self._request, response, self._model)
        if self.is_late:  # it is paid for, but must not be scored
            return
        native = response.native
        if self._lookup and native:
            self._lookup.store(native.body, response.seconds, response.usage, native.dialect)
        call = self._call(
            ending_of(response, shown),
            response.usage,
            response.seconds,
            attempts=response.attempts,
            stale=response.stale,
            options=self._recorder.options_of(self._request),
            original=None if shown is response.message else response.message,
        )
        self._recorder.add_reply(self._request, self._path, response, shown, call)

    def end_with_embedding(self, reply: Json | None, usage: Usage | None, request_size: int) -> None:
        """Record embeddings that a model gave. Only the cache needs the `reply`."""
        self._on_end(self)
        seconds = self.seconds
        self._recorder.charge(self._model, usage.input_tokens if usage else tokens_in(request_size), usage)
        if self._lookup and reply:
            self._lookup.store(reply, seconds, usage)
        self._recorder.add_call(self._call("stop", usage, seconds))

    def end_with_cached_embedding(self) -> Json:
        """Record the embeddings of a hit, and give them."""
        assert self._lookup
        self._on_end(self)
        entry = self._lookup.entry
        usage = embedding_usage(json.dumps({"usage": entry.reply.get("usage")}))
        if usage:
            usage.cost = entry.cost
        self._recorder.add_call(self._call("stop", usage, entry.seconds))
        return entry.reply

    def end_abandoned(self, request_size: int) -> None:
        """Record a stream that the app left before its end."""
        self._on_end(self)
        self._recorder.charge(self._model, tokens_in(request_size), None)
        self._recorder.add_call(self._call("abandoned", None, self.seconds))

    def end_unread(self, reply: Json | None, usage: Usage | None = None) -> None:
        """End a call that `begin_unread` admitted. `reply` is what the cache is to keep, if anything."""
        self._on_end(self)
        self._settle([usage])
        if self._lookup and reply:
            counted = {"usage": usage.model_dump(exclude_none=True)} if usage else {}
            self._lookup.store(reply | counted, self.seconds, usage)

    def end_with_cached_bytes(self) -> Json:
        """End a hit that `begin_unread` admitted, and give the reply that the cache has kept."""
        assert self._lookup
        self._on_end(self)
        reply = self._lookup.entry.reply
        self._settle([Usage.model_validate(reply["usage"]) if "usage" in reply else None])
        return reply

    def end_in_another_api(self, place: str) -> None:
        """Record that a request which we read went to `place`, and got a reply that we cannot read."""
        self._on_end(self)
        self._recorder.add_unread(place, generates=True, is_billed=True, is_hit=False)
        self._recorder.settle_unread(place, [None], is_hit=False)

    def end_without_reply(self, error: BaseException | None = None) -> None:
        """End a call that failed. The trace gets nothing, and a retry takes its place in the cache."""
        self._on_end(self)
        self._settle([])
        if self._lookup and isinstance(error, Stopped) and not self.is_late:
            self._lookup.store_limit(error.condition)
        elif self._lookup:
            self._lookup.give_up()

    def _settle(self, usages: list[Usage | None]) -> None:
        if self.billed_at is not None:
            self._recorder.settle_unread(self.billed_at, usages, is_hit=self.is_hit)

    def _call(
        self, finish_reason: str, usage: Usage | None, seconds: float, attempts: int = 1, **more: Any
    ) -> Call:
        # Queues and failed attempts came before `seconds`. A hit or a replay did not take them at all.
        start = time.time() - min(seconds, self.seconds)
        return Call(
            node=None,
            requested_model=self._requested,
            model=self._model,
            finish_reason=finish_reason,
            usage=usage,
            start=round(start, 4),
            seconds=round(seconds, 4),
            attempts=attempts,
            cached=self.is_hit,
            cache_entry=self._lookup.entry_id if self._lookup else None,
            **more,
        )
