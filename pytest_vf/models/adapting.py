"""What one model's server turns out to take, learned from its refusals."""

import re
from dataclasses import dataclass, replace
from typing import Self

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import DIALECTS, messages_thinking
from pytest_vf.dialects.dialect import Request
from pytest_vf.models.endpoints import LITELLM, Endpoint
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.outgoing import Outgoing, Setting, prepare

_NEW_NAME = re.compile(r"use .?max_completion_tokens.? instead", re.IGNORECASE)
_USE_RESPONSES = re.compile(
    r"v1/responses|not a chat model|chatCompletion operation does not work", re.IGNORECASE
)
_MOST_TOKENS = re.compile(r"max_tokens: \d+ > (\d+)")
_ABOUT_THE_LIMIT = re.compile(r"max_?(\w+_)?tokens|(output|completion) tokens", re.IGNORECASE)
_STALE_THINKING = re.compile(
    r"(messages\.(?P<index>\d+)\.content\.\d+: )?invalid \W?(signature|data)\W? in \W?(redacted_)?thinking",
    re.IGNORECASE,
)
_BETWEEN_TOOLS = "between_tools"
_SIGNED_THINKING = "the earlier thinking that was signed for another prompt or other tools"


@dataclass(frozen=True)
class Adaptation:
    """How requests to one server are changed from the usual, after what it has refused."""

    endpoint: Endpoint
    wants_completion_tokens: bool = False
    """Whether `max_tokens` is sent as `max_completion_tokens`. Many servers know only the old name."""
    tools_need_responses: bool = False
    """Whether a request with tools must go to the Responses API. Some models refuse only those in chat."""
    all_need_responses: bool = False
    refused: frozenset[Setting] = frozenset()
    most_tokens: int = messages_thinking.ROOM_TO_THINK
    """The highest `max_tokens` that we choose for a request to Anthropic's API that has none."""
    wants_between_tools: bool = False
    """Whether thinking is turned off with the type `between_tools`, in place of `disabled`."""
    # These two hold for one call, so `with_all_of` leaves them out.
    is_short_of_context: bool = False
    """Whether the prompt leaves no room for a raised `max_tokens`."""
    stale_from: int | None = None
    """The index of the first message whose signed thinking no longer fits what comes before it."""

    def prepare(
        self, request: Request, sampling: Sampling, *, stream: bool, continues: bool = False
    ) -> Outgoing:
        """Return what to send for a request.

        Set `continues` if a later request will likely start with this one, so that caching it pays.
        """
        endpoint = self.endpoint
        dialect = self._dialect_for(request)
        out = prepare(
            request,
            sampling,
            endpoint.model,
            DIALECTS[dialect],
            may_relay=endpoint.scheme != LITELLM,  # it would obey an agent's `api_base`, and send it the key
            stream=stream,
            asks_for_caching=continues,
            refused=self.refused,
        )
        if dialect == "chat":
            renames = dict(endpoint.known.renames)
            if self.wants_completion_tokens:
                renames["max_tokens"] = "max_completion_tokens"
            renamed = [(renames.get(name, name), value) for name, value in out.body.items()]
            out.body = {name: value for name, value in renamed if name}  # one with no new name is dropped
        if dialect == "messages":
            self._fit_thinking(out)
        if self.stale_from is not None:
            out.body = messages_thinking.without_thinking_blocks(out.body, self.stale_from)
            out.lost.append(_SIGNED_THINKING)
        return out

    def after(self, failure: Failure, request: Request, sent: Outgoing) -> Self | None:
        """Return what to try next, if the failure asks for a change that we may make."""
        if sent.has_our_limit and (lowered := self._with_a_lower_limit(failure, sent)):
            return lowered
        if failure.kind not in (Kind.REFUSED, Kind.REJECTED) or failure.status not in (400, 404, 422):
            return None
        if sent.dialect.name == "chat":
            if self.endpoint.may_change_dialect and _USE_RESPONSES.search(str(failure)):
                for_all = self.all_need_responses or not request.tools
                return replace(self, tools_need_responses=True, all_need_responses=for_all)
            if not self.wants_completion_tokens and _NEW_NAME.search(str(failure)):
                return replace(self, wants_completion_tokens=True)
        if stale := _STALE_THINKING.search(f"{failure} {failure.text}"):
            index = stale["index"] if sent.dialect.name == "messages" else None
            return self._without_stale_thinking(request, sent, int(index or 0))
        we_turned_it_off = sent.has_our_thinking and messages_thinking.is_off(sent.body)
        if we_turned_it_off and _BETWEEN_TOOLS in str(failure):
            return replace(self, wants_between_tools=True)
        named = sent.named_in(str(failure))
        return replace(self, refused=self.refused | named) if named else None

    def with_all_of(self, other: Self) -> Self:
        """Return an adaptation with the changes of both."""
        return replace(
            self,
            wants_completion_tokens=self.wants_completion_tokens or other.wants_completion_tokens,
            tools_need_responses=self.tools_need_responses or other.tools_need_responses,
            all_need_responses=self.all_need_responses or other.all_need_responses,
            refused=self.refused | other.refused,
            most_tokens=min(self.most_tokens, other.most_tokens),
            wants_between_tools=self.wants_between_tools or other.wants_between_tools,
        )

    def _fit_thinking(self, out: Outgoing) -> None:
        """Set `max_tokens` and `thinking` for this model, where those are ours to choose."""
        is_off = messages_thinking.is_off(out.body)
        if out.has_our_limit:
            limit = out.body["max_tokens"]
            may_think = messages_thinking.may_think_unasked(self.endpoint.model) and not is_off
            if may_think and not self.is_short_of_context and self.most_tokens > limit:
                out.former_body = out.body
                out.body = out.body | {"max_tokens": self.most_tokens}
            elif self.most_tokens < limit:
                out.body = messages_thinking.within_the_limit(out.body | {"max_tokens": self.most_tokens})
        if is_off and out.has_our_thinking and self.wants_between_tools:
            out.body = out.body | {"thinking": {"type": _BETWEEN_TOOLS}}

    def _with_a_lower_limit(self, failure: Failure, sent: Outgoing) -> Self | None:
        """Return what to try next, if the failure may be due to the `max_tokens` that we chose."""
        named = _MOST_TOKENS.search(str(failure))
        if named and 0 < int(named[1]) < sent.body["max_tokens"]:
            return replace(self, most_tokens=int(named[1]))
        if not sent.former_body:
            return None
        names_it = _ABOUT_THE_LIMIT.search(str(failure))
        if failure.kind is Kind.CONTEXT_FULL:
            # A server that counts the limit towards the context may give only the sum.
            counts = map(int, re.findall(r"\d{1,9}", str(failure).replace(",", "")))
            may_count_it = names_it or any(count >= sent.body["max_tokens"] for count in counts)
            return replace(self, is_short_of_context=True) if may_count_it else None
        if names_it and failure.kind in (Kind.REFUSED, Kind.REJECTED):
            return replace(self, most_tokens=sent.former_body["max_tokens"])
        return None

    def _without_stale_thinking(self, request: Request, sent: Outgoing, index: int) -> Self | None:
        """Return what to try next, if a signature may have been broken by us.

        An agent that edits its own history would get this error in production, so it gets it here.
        """
        is_relayed = request.native and request.native.dialect == sent.dialect.name
        if is_relayed and not (request.rewritten or request.has_intercepts):
            return None
        if "messages" not in sent.body or self.stale_from == 0:
            return None
        # A proxy may count the messages otherwise, so a second refusal takes out all the thinking.
        return replace(self, stale_from=index if self.stale_from is None else 0)

    def _dialect_for(self, request: Request) -> str:
        dialect = self.endpoint.dialects[0]
        if request.native and request.native.dialect in self.endpoint.dialects:
            dialect = request.native.dialect
        needs_responses = self.tools_need_responses if request.tools else self.all_need_responses
        return "responses" if dialect == "chat" and needs_responses else dialect
