"""Times small calls, in turn through the gateway and straight to the model."""

import json
import os
import time
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

CALLS = 500
HEADERS = {"Authorization": "Bearer dummy", "Content-Type": "application/json"}


def timer(variable):
    address = urlsplit(os.environ[variable])
    connection = HTTPConnection(address.netloc)

    def timed(number):
        body = json.dumps({"model": "scripted", "messages": [{"role": "user", "content": str(number)}]})
        start = time.perf_counter()
        connection.request("POST", f"{address.path}/chat/completions", body.encode(), HEADERS)
        reply = json.load(connection.getresponse())
        assert reply["choices"][0]["message"]["content"] == str(number)
        return time.perf_counter() - start

    return timed


through = timer("OPENAI_BASE_URL")
straight = timer("STRAIGHT")
pairs = [(through(number), straight(number)) for number in range(CALLS)]
print(json.dumps([median(column) for column in zip(*pairs, strict=True)]))
