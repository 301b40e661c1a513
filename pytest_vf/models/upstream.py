"""What the pipeline needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault, FaultKind
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

APP = "app"
"""The model of a cell whose calls go where its app sends them."""
OWN_CALL = object()
"""Marks our own HTTP requests, so that they are not captured as an app's."""


class Position(NamedTuple):
    """Which trace of a taskset a call belongs to."""

    task: str
    hash: str
    rollout: int
    agent: str
    trace: int


class Sent(NamedTuple):
    """A request as it goes to its model."""

    model: str
    api: str
    body: Json
    url: str = ""
    headers: Mapping[str, str] = MappingProxyType({})
    """The names are in lower case."""
    former_body: Json | None = None
    """The body with the lower `max_tokens` that earlier releases chose, under which a cache may have it."""


class Upstream(ABC):
    """Whatever answers a pipeline's requests: a model behind an API, a recording or a script."""

    name: str
    """The model's name as agents are told it. Some choose their tools by it."""
    full_name: str = ""
    """The model's name with its provider. It is empty if no model is called."""
    takes_tokens = False
    """Whether it extends `Request.earlier_tokens`."""
    embeddings_url = ""
    """Where `embed` sends its request, for the cache's key."""

    @abstractmethod
    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        """Give a whole reply, or raise `Fault`, or `Stopped` if the conversation can go no further."""

    def as_sent(self, request: Request, sampling: Sampling) -> Sent | None:
        """Give what it would send, for the cache's key, or None if it calls no model."""
        return None

    async def embed(self, body: Json) -> tuple[Json, Usage | None]:
        """Answer a request in the form of OpenAI's `/embeddings`."""
        raise Fault("provider", f"{self.name} gives no embeddings. Name a model for them in model_map.")

    async def close(self) -> None:
        return None


class Unavailable(Upstream):
    """Stands for a model that is missing. That is a fault only when it is called, which may be never."""

    def __init__(self, name: str, kind: FaultKind, problem: str, *, fatal: bool = False) -> None:
        self.name = name
        self._kind = kind
        self._problem = problem
        self._fatal = fatal

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        raise Fault(self._kind, self._problem, fatal=self._fatal)


class AppsOwn(Unavailable):
    """Stands for whichever models the app calls by itself."""

    def __init__(self, role: str) -> None:
        flag = "--vf-model=MODEL" if role == "agent" else f"--vf-set=agents.{role}.model=MODEL"
        super().__init__(APP, "provider", f"This call needs a model. Name one with {flag}")
