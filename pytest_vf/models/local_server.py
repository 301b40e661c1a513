"""The child process of a `local:` model: mistral.rs behind a chat-completions route on loopback."""

import asyncio
import json
import os
import socket
import sys
import threading
from hmac import compare_digest
from typing import Any

import mistralrs
from aiohttp import web

from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, Response, present
from pytest_vf.records.messages import Json, Message, ToolCall
from pytest_vf.records.trace import Usage
from pytest_vf.threads import in_thread, start_thread

_CHAT = DIALECTS["chat"]
_DEFAULT_MAX_TOKENS = 1024  # a small model that loops would otherwise fill its whole context
_AT_ONCE = 4
_PASSED_ON = ("top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")


class Engine:
    def __init__(self, folder: str, quantization: str | None) -> None:
        model: Any = mistralrs.Which.Plain(model_id=folder)
        self._runner = mistralrs.Runner(model, in_situ_quant=quantization, token_source="none")
        self._admitting = threading.Lock()

    def complete(self, body: Json, abandoned: threading.Event) -> Response:
        """Generate a reply. It stops early if `abandoned` is set."""
        request = _engine_request(_CHAT.read_request(body), body)
        # The runner takes one caller at a time, and fails on a batch of quantised prompts.
        with self._admitting:
            stream: Any = self._runner.send_chat_completion_request(request)
            chunks = [next(stream)]
        while not chunks[-1].choices[0].finish_reason and not abandoned.is_set():
            chunks.append(next(stream))
        return _response(chunks)


def _engine_request(request: Request, body: Json) -> mistralrs.ChatCompletionRequest:
    if any(part["type"] != "text" for message in request.messages for part in message.parts):
        raise ValueError("local models take text only")
    tools = body.get("tools") if request.tool_choice != "none" else None
    return mistralrs.ChatCompletionRequest(
        model="default",
        messages=[{"role": message.role, "content": _as_text(message)} for message in request.messages],
        max_tokens=request.sampling.max_tokens or _DEFAULT_MAX_TOKENS,
        temperature=request.sampling.temperature,
        top_p=request.sampling.top_p,
        stop_seqs=request.sampling.stop,
        tool_schemas=[json.dumps(tool) for tool in tools] if tools else None,
        tool_choice=mistralrs.ToolChoice.Auto if tools else None,
        stream=True,
        **present(**{name: body.get(name) for name in _PASSED_ON}),
    )


def _as_text(message: Message) -> str:
    """Return a message with its tool calls as JSON in the text, since the binding takes no `tool_calls`."""
    calls = [f'{{"name": {json.dumps(c.name)}, "arguments": {c.arguments}}}' for c in message.tool_calls]
    return "\n".join(filter(None, [message.text, *calls]))


def _response(chunks: list[Any]) -> Response:
    deltas = [chunk.choices[0].delta for chunk in chunks]
    calls = [call for delta in deltas for call in delta.tool_calls or []]
    message = Message(
        role="assistant",
        content="".join(delta.content or "" for delta in deltas),
        reasoning="".join(delta.reasoning_content or "" for delta in deltas) or None,
        tool_calls=[ToolCall(id=c.id, name=c.function.name, arguments=c.function.arguments) for c in calls],
    )
    used = chunks[-1].usage
    usage = used and Usage(input_tokens=used.prompt_tokens, output_tokens=used.completion_tokens)
    return Response(message, chunks[-1].choices[0].finish_reason, usage)


def make_app(engine: Engine, key: str) -> web.Application:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def complete(request: web.Request) -> web.Response:
        if not compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {key}".encode()):
            return web.json_response(_CHAT.write_error(401, "wrong key"), status=401)
        body = await request.json()
        abandoned = threading.Event()
        try:
            async with slots:
                response = await in_thread(engine.complete, body, abandoned)
        except ValueError as error:
            message = str(error).partition("\n")[0]
            if message.startswith("Prompt sequence length is greater"):
                message = f"context_length_exceeded: {message}"
            return web.json_response(_CHAT.write_error(400, message), status=400)
        finally:
            abandoned.set()
        return web.json_response(_CHAT.write_response(response, body))

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post(f"/v1{_CHAT.route}", complete)
    return app


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    start_thread(_exit_with_parent)
    parent = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the engine logs to stdout
    try:
        engine = Engine(job["folder"], job["quantization"])
    except ValueError as error:
        print(json.dumps({"error": str(error).partition("\n")[0]}), file=parent)
        os._exit(1)
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}/v1"}), file=parent)
    web.run_app(
        make_app(engine, job["key"]), sock=listener, print=None, handler_cancellation=True, backlog=4096
    )


if __name__ == "__main__":
    main()
