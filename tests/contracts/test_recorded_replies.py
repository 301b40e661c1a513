"""Real providers' replies, which other projects recorded, served on loopback."""

import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from google import genai

from pytest_vf.dialects import DIALECTS
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.failures import Failure
from pytest_vf.models.http import Connection
from support.project import DATA

PROVIDERS = sorted(path.stem for path in DATA.glob("recorded/*.jsonl"))
CLASSES = {
    "CONTEXT_FULL": "too long|maximum context length|exceeds the context window",
    "RATE_LIMITED": "rate.limit",
    "REFUSED": "(?i)api.?key|subscription key|unauthorized|authentication|not.found|not exist"
    "|unsupported_value|'temperature'",
    "REJECTED": "",
}


def by_googles_sdk(body):
    pieces = [line[5:] for line in body.splitlines() if line.startswith("data:")] or [body]
    replies = [genai.types.GenerateContentResponse.model_validate_json(piece) for piece in pieces]
    usage = replies[-1].usage_metadata
    read = (usage.prompt_token_count or 0) + (usage.tool_use_prompt_token_count or 0)
    return {
        "text": "".join(reply.text or "" for reply in replies),
        "tool_calls": [[call.name, call.args] for reply in replies for call in reply.function_calls or ()],
        "tokens": usage.total_token_count
        and {
            "input": read,
            "output": usage.total_token_count - read,
            "cached": usage.cached_content_token_count or 0,
        },
    }


async def answer_to(row):
    async def serve(request):
        return web.Response(
            status=row["status"], body=row["body"].encode(), headers={"Content-Type": "text/plain"}
        )

    app = web.Application()
    app.router.add_post("/{rest:.*}", serve)
    async with TestServer(app, host="127.0.0.1") as server:
        connection = Connection(Endpoint("m", f"http://127.0.0.1:{server.port}/v1", ()), 30)
        try:
            return await connection.send(DIALECTS[row["dialect"]], {"model": "m"}, {})
        except Failure as failure:
            return failure
        finally:
            await connection.close()


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_every_reply_is_read_right_or_classed_right(provider):
    for row in map(json.loads, (DATA / f"recorded/{provider}.jsonl").read_text().splitlines()):
        found, body, name = await answer_to(row), row["body"], row["name"]
        if "tool_use_failed" in body:
            assert found.message.text == "maybe" or found.message.tool_calls[0].name in body, name
        elif row["status"] != 200:
            assert found.kind.name == next(
                kind for kind, words in CLASSES.items() if re.search(words, body)
            ), name
        elif '"error":{"code":400' in body:
            assert found.kind.name == "REJECTED", name
        else:
            expected, usage = row.get("expect") or by_googles_sdk(body), found.usage
            tokens = usage and {
                "input": usage.input_tokens,
                "output": usage.output_tokens,
                "cached": usage.cached_tokens or 0,
            }
            calls = [[call.name, json.loads(call.arguments)] for call in found.message.tool_calls]
            assert "".join(found.message.text.split()) == "".join(expected["text"].split()), name
            assert (calls, tokens) == (expected["tool_calls"], expected["tokens"]), name
        if row["status"] == 200 and "_omitted" not in row["request"]:
            assert DIALECTS[row["dialect"]].read_request(row["request"]).messages, name
