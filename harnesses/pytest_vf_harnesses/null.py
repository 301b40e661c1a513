"""No agent at all: the model gets the prompt and the task's tools, and nothing else."""

import pytest_vf as vf


class Null(vf.Harness):
    supports = frozenset({"images", "history", "turns", "tools"})

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        await session.converse(messages)
