"""A scripted model behind the chat-completions API, for the harness contract."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from aiohttp.test_utils import TestServer

from pytest_vf.records.messages import Json


@dataclass
class Reply:
    text: str | None = None
    calls: Sequence[tuple[str, Json | str]] = ()
    """Each is a tool's name and its arguments."""
    cut_short: bool = False
    status: int = 200


Step = str | Reply | Callable[[Json], Reply]


@asynccontextmanager
async def scripted_model(steps: Sequence[Step], requests: list[Json]) -> AsyncIterator[str]:
    """Serve a model, and yield its base URL. It answers with the steps in order, and repeats the last."""

    async def answer(http: web.Request) -> web.Response:
        number = len(requests)
        body = await http.json()
        requests.append(body)
        step = steps[min(number, len(steps) - 1)]
        if callable(step):
            step = step(body)
        reply = Reply(step) if isinstance(step, str) else step
        if reply.status != 200:
            return web.json_response({"error": {"message": "bad parameter"}}, status=reply.status)
        if not body.get("stream"):
            return web.json_response(_completion(reply, number, "message"))
        chunk = json.dumps(_completion(reply, number, "delta"))
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", answer)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1"))


def _completion(reply: Reply, number: int, key: str) -> Json:
    calls = [
        {
            "index": index,
            "id": f"call_{number}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
        }
        for index, (name, given) in enumerate(reply.calls)
    ]
    message: Json = {"role": "assistant", "content": reply.text}
    ending = "stop"
    if calls:
        message["tool_calls"] = calls
        ending = "tool_calls"
    if reply.cut_short:
        ending = "length"
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    return {
        "id": f"reply-{number}",
        "choices": [{"index": 0, key: message, "finish_reason": ending}],
        "usage": usage,
    }
