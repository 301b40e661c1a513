"""What one model's server turns out to take, learned from its refusals."""

import re
from dataclasses import dataclass, replace
from typing import Self

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request
from pytest_vf.models.endpoints import LITELLM, Endpoint
from pytest_vf.models.failures import Failure, Kind
from pytest_vf.models.outgoing import Outgoing, Setting, prepare

_NEW_NAME = re.compile(r"use .?max_completion_tokens.? instead", re.IGNORECASE)
_USE_RESPONSES = re.compile(
    r"v1/responses|not a chat model|chatCompletion operation does not work", re.IGNORECASE
)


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
        return out

    def after(self, failure: Failure, request: Request, sent: Outgoing) -> Self | None:
        """Return what to try next, if the failure asks for a change that we may make."""
        if failure.kind not in (Kind.REFUSED, Kind.REJECTED) or failure.status not in (400, 404, 422):
            return None
        if sent.dialect.name == "chat":
            if self.endpoint.may_change_dialect and _USE_RESPONSES.search(str(failure)):
                for_all = self.all_need_responses or not request.tools
                return replace(self, tools_need_responses=True, all_need_responses=for_all)
            if not self.wants_completion_tokens and _NEW_NAME.search(str(failure)):
                return replace(self, wants_completion_tokens=True)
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
        )

    def _dialect_for(self, request: Request) -> str:
        dialect = self.endpoint.dialects[0]
        if request.native and request.native.dialect in self.endpoint.dialects:
            dialect = request.native.dialect
        needs_responses = self.tools_need_responses if request.tools else self.all_need_responses
        return "responses" if dialect == "chat" and needs_responses else dialect
