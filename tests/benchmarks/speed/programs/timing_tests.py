"""Times small calls of the OpenAI SDK, in turn in an eval test and in a plain one."""

import json
import os
import time
from pathlib import Path
from statistics import median

import openai
import pytest

CALLS = 50
client = openai.OpenAI(base_url=os.environ["STRAIGHT"])
seconds = {"captured": [], "plain": []}


@pytest.mark.parametrize("kind", [pytest.param("captured", marks=pytest.mark.vf_eval), "plain"])
@pytest.mark.parametrize("turn", range(10))
def test_calls(kind, turn):
    for number in range(CALLS):
        start = time.perf_counter()
        client.chat.completions.create(model="scripted", messages=[{"role": "user", "content": str(number)}])
        seconds[kind].append(time.perf_counter() - start)
    Path("seconds.json").write_text(json.dumps([median(values or [0]) for values in seconds.values()]))
