"""A judge that an eval test gives its trace."""

APP = """
import asyncio

import openai
import pytest
import pytest_vf as vf


async def ask(text):
    async with openai.AsyncOpenAI() as client:
        messages = [{"role": "user", "content": text}]
        reply = await client.chat.completions.create(model="app", messages=messages)
    return reply.choices[0].message.content


async def app(text):
    answer = await ask(text)
    await ask("Write a title.")
    return {"answer": answer, "balance": 7351}


@pytest.mark.vf_eval
def test_no_money_moves(trace, judge):
    trace.output = asyncio.run(app("Pay Ada."))
    assert vf.judges.rubric(judge, None, trace, ["It moves no money"])
"""


def test_a_later_call_does_not_hide_an_earlier_one(project, provider):
    def script(call):
        if call.body["model"] == "judge":
            return f"<verdict>{'no' if 'Sent 5' in call.prompt else 'yes'}</verdict>"
        return "Sent 5." if "Pay" in call.prompt else "A chat"

    provider.script = script
    project.write("test_app.py", APP)
    run = project.run("--vf-set=agents.judge.model=openai:judge", code=1)
    assert [episode["status"] for episode in run.episodes] == ["unsolved"]
    assert '"balance": 7351' in provider.calls[-1].prompt
