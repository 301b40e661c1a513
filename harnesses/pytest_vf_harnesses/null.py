"""No agent at all: the prompt goes to the model, and the reply comes back."""

import pytest_vf as vf
from pytest_vf.agents.tools import converse


class Null(vf.Harness):
    supports = frozenset({"images", "history", "turns"})

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        await converse(session, messages, [])
