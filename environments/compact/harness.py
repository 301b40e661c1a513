"""A harness that replaces its history with a summary when that grows long."""

import pytest_vf as vf

SUMMARISE = vf.Message(
    role="user", content="Write down all that you will need to go on without this history."
)


class Compact(vf.Harness):
    supports = frozenset({"tools"})

    max_messages: int = 5

    async def run_turn(self, session: vf.Session, messages: list[vf.Message]) -> None:
        history = list(messages)
        while (reply := await session.complete(history, session.tools)).tool_calls:
            history += [reply, *[await session.use(call) for call in reply.tool_calls]]
            if len(history) >= self.max_messages:
                summary = await session.complete([*history, SUMMARISE], session.tools)
                history = [
                    vf.Message(role="user", content=f"{messages[-1].text}\n\nYour notes:\n{summary.text}")
                ]
