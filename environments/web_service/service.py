"""A shop's support service. It knows nothing of pytest-vf. Run it with `uvicorn service:app`."""

import json

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel

MODEL = "gpt-4o-mini"
RULES = (
    "You answer for a shop's support, in one sentence. Standard delivery takes 5 working days. "
    "Look an order up before you speak of it. Refund an order only if it is lost."
)
ORDERS = {"A-17": "shipped, and due on Friday", "B-42": "lost by the carrier"}
MOST_TURNS = 4


def lookup_order(order):
    """Give the status of an order."""
    return ORDERS.get(order, "unknown")


def refund_order(order):
    """Pay the price of an order back."""
    return f"{order} is refunded"


TOOLS = {tool.__name__: tool for tool in (lookup_order, refund_order)}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
DECLARED = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in TOOLS.items()
]

app = FastAPI()
client = AsyncOpenAI()


class Question(BaseModel):
    text: str

    def messages(self):
        return [{"role": "system", "content": RULES}, {"role": "user", "content": self.text}]


@app.get("/health")
async def health():
    return "ok"


@app.post("/answer")
async def answer(question: Question):
    messages = question.messages()
    for _ in range(MOST_TURNS):
        completion = await client.chat.completions.create(model=MODEL, messages=messages, tools=DECLARED)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            break
        messages.append(reply)
        for call in reply.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return {"text": reply.content or ""}


@app.post("/stream")
async def stream(question: Question):
    chunks = await client.chat.completions.create(model=MODEL, messages=question.messages(), stream=True)
    return StreamingResponse(choice.delta.content or "" async for chunk in chunks for choice in chunk.choices)
