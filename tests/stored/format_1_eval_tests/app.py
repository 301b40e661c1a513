import os

import requests


def answer(question):
    body = {"model": "small", "messages": [{"role": "user", "content": question}]}
    reply = requests.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]
