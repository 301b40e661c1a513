"""The app that each program tests."""

import os

import openai

QUESTIONS = [str(number) for number in range(int(os.environ["CASES"]))]
client = openai.AsyncOpenAI()


async def answer(question):
    messages = [{"role": "user", "content": question}]
    reply = await client.chat.completions.create(model="small", messages=messages)
    return reply.choices[0].message.content
