#!/usr/bin/env python3
"""A stand-in for prime-agent, rlm or pool, whichever its file is named. It refuses what they would refuse."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from argparse import ArgumentParser
from pathlib import Path

ENV = os.environ


def rlm(meta):
    assert sys.argv[1:] == ["--acp"]
    runtime = meta["ai.prime.rlm/runtime-v1"]
    text_or_none = str | None
    kinds = {
        "session_id": str,
        "model": str,
        "provider": dict,
        "policy": dict,
        "skills": list,
        "kernel_env": dict,
    }
    kinds |= dict.fromkeys(["system_prompt_path", "append_to_system_prompt", "search_api_key"], text_or_none)
    assert set(runtime) == set(kinds)
    assert all(isinstance(runtime[name], kind) for name, kind in kinds.items())
    assert re.fullmatch(r"[\w.:-]{1,128}", runtime["session_id"])
    provider = runtime["provider"]
    assert set(provider) <= {"base_url", "api_key", "headers", "max_retries"}
    server = provider["base_url"], provider["api_key"], runtime["model"]
    assert server == (ENV["RLM_BASE_URL"], ENV["RLM_API_KEY"], ENV["RLM_MODEL"])  # which other versions read
    return server


def pool(meta):
    assert sys.argv[1:] == ["acp", "--sandbox", "disabled"]
    return ENV["POOLSIDE_STANDALONE_BASE_URL"], ENV["POOLSIDE_API_KEY"], ENV["POOLSIDE_STANDALONE_MODEL"]


def prime_agent(meta):
    parser = ArgumentParser()
    for flag in ("--mode", "--provider", "--model", "--daemon-socket"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--offline", action="store_true", required=True)
    flags = parser.parse_args()
    assert (flags.mode, ENV["PRIME_AGENT_TELEMETRY"]) == ("acp", "0")
    assert len(flags.daemon_socket) < 108
    subprocess.run([ENV["PRIME_AGENT_KERNEL_PYTHON"], "-c", "import ipykernel, rlm"], check=True)
    models = Path(ENV["PRIME_AGENT_CODING_AGENT_DIR"], "models.json")
    provider = json.loads(models.read_text())["providers"][flags.provider]
    assert provider["api"] == "openai-completions"
    assert flags.model in [model["id"] for model in provider["models"]]
    return provider["baseUrl"], ENV.get(provider["apiKey"], provider["apiKey"]), flags.model


def converse(server, messages):
    base_url, key, model = server
    tools = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    while True:
        body = json.dumps({"model": model, "messages": messages, "tools": tools}).encode()
        with urllib.request.urlopen(
            urllib.request.Request(f"{base_url}/chat/completions", body, headers)
        ) as got:
            reply = json.load(got)["choices"][0]["message"]
        messages.append(reply)
        if not reply.get("tool_calls"):
            return
        for call in reply["tool_calls"]:
            output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


def main():
    name = Path(sys.argv[0]).name
    print(f"{name} has started", file=sys.stderr, flush=True)
    messages = []
    for line in sys.stdin:
        request = json.loads(line)
        params = request["params"]
        if request["method"] == "initialize":
            result = {"protocolVersion": 1}
        elif request["method"] == "session/new":
            configure = {"rlm": rlm, "pool": pool, "prime-agent": prime_agent}[name]
            server = configure(params.get("_meta"))
            result = {"sessionId": "one"}
        else:
            messages.append({"role": "user", "content": "".join(block["text"] for block in params["prompt"])})
            converse(server, messages)
            result = {"stopReason": "end_turn"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
