"""An agent that times small calls, in turn through the interception server and straight to the model."""

import json
import os
import time
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

CALLS = 500


def timed(connection, key, number):
    body = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": str(number)}]})
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body.encode(), headers)
    reply = json.load(connection.getresponse())
    assert reply["choices"][0]["message"]["content"] == str(number)
    return time.perf_counter() - start


ours, model = (HTTPConnection(urlsplit(os.environ[name]).netloc) for name in ("OPENAI_BASE_URL", "STRAIGHT"))
pairs = [(timed(ours, os.environ["OPENAI_API_KEY"], n), timed(model, "dummy", n)) for n in range(CALLS)]
print(json.dumps([median(column) for column in zip(*pairs, strict=True)]))
