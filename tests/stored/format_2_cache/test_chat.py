import os

import pytest
import requests

RULES = "Repeat what the customer says, and add nothing. " * 6
TOOL = {"name": "note", "parameters": {"type": "object", "properties": {"why": {}, "what": {}}}}


@pytest.mark.vf_eval
def test_chat():
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    messages = [{"role": "system", "content": RULES}]
    body = {"model": "small", "messages": messages, "tools": [{"type": "function", "function": TOOL}]}
    for text in ("hello", "refund", "goodbye"):
        messages.append({"role": "user", "content": text})
        reply = requests.post(url, json=body, headers={"openai-beta": "notes"}).json()
        messages.append(reply["choices"][0]["message"])
        assert messages[-1]["content"] == text
