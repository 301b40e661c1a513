"""What the pipeline needs from a model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.base import Request, Response


class Position(NamedTuple):
    """Which trace of a taskset a call belongs to."""

    task: str
    hash: str
    rollout: int
    agent: str
    trace: int


class Upstream(ABC):
    name: str
    """The model's name as agents are told it. Some choose their tools by it."""

    @abstractmethod
    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        """Give a whole reply, or raise `Fault`, or `Stopped` if the conversation can go no further."""

    async def close(self) -> None:
        return None
