"""A shop's support bot. It knows nothing of pytest-vf, and makes its own clients at import.

A small model sorts the question, embeddings find the help article, and a larger model writes the reply.
"""

import json
import math

import anthropic
import openai

ROUTER, WRITER, EMBEDDER = "gpt-4o-mini", "claude-haiku-4-5", "text-embedding-3-small"
ARTICLES = [
    "Refunds: we refund any unused item within 30 days of delivery.",
    "Shipping: standard delivery takes 5 working days, and is free from 50 euros.",
    "Warranty: every electrical item has a warranty of 2 years.",
]
ORDERS = {"A-17": "shipped, and due on Friday", "B-42": "delayed until 3 March"}
SORT = (
    'Sort the customer\'s message. Reply with JSON such as {"intent": "order"}. The intent is `order` for a '
    "question on one order, `policy` for a question on the shop's rules, and `other` for anything else."
)
WRITE = (
    "You answer for a shop's support, in at most three sentences. Use only this article and your tool.\n\n"
)
LOOKUP = {
    "name": "lookup_order",
    "description": "Give the status of an order.",
    "input_schema": {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]},
}
REFUSAL = "I can only help with orders and with the shop's rules."
MOST_TURNS = 4

gpt = openai.OpenAI()
claude = anthropic.Anthropic()


def intent_of(question):
    reply = gpt.chat.completions.create(
        model=ROUTER,
        messages=[{"role": "system", "content": SORT}, {"role": "user", "content": question}],
        response_format={"type": "json_object"},
    )
    return json.loads(reply.choices[0].message.content).get("intent")


def article_for(question):
    asked, *known = (
        row.embedding for row in gpt.embeddings.create(model=EMBEDDER, input=[question, *ARTICLES]).data
    )
    distances = [math.dist(asked, vector) for vector in known]
    return ARTICLES[distances.index(min(distances))]


def answer(question):
    if not question.strip() or intent_of(question) not in ("order", "policy"):
        return REFUSAL
    system, messages = WRITE + article_for(question), [{"role": "user", "content": question}]
    for _ in range(MOST_TURNS):
        reply = claude.messages.create(
            model=WRITER, max_tokens=400, system=system, messages=messages, tools=[LOOKUP]
        )
        results = [
            {
                "type": "tool_result",
                "tool_use_id": use.id,
                "content": ORDERS.get(use.input.get("order"), "unknown"),
            }
            for use in reply.content
            if use.type == "tool_use"
        ]
        if not results:
            break
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return "".join(block.text for block in reply.content if block.type == "text")
