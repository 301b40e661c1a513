"""No agent at all: the prompt goes to the model, and the reply comes back."""

import pytest_vf as vf


class Null(vf.Harness):
    supports = frozenset({"images", "history", "turns"})

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        session.history += messages
        session.history.append(await session.complete(session.history))
