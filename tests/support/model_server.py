"""A scripted model behind real HTTP. It shares no code with the package, so it can disagree with it."""

import asyncio
import base64
import inspect
import json
import socket
import threading
import time
import zlib
from dataclasses import dataclass, field

from aiohttp import web

from support import wire

_TOPICS = ("refund", "shipping", "warranty")


@dataclass
class Reply:
    text: str | None = None
    calls: list = field(default_factory=list)
    """Each a name and its arguments."""
    reasoning: str | None = None
    cut_short: bool = False
    usage: tuple | None = (10, 5)


@dataclass
class Call:
    number: int
    dialect: str
    body: dict
    http: web.Request
    time: float = field(default_factory=time.monotonic)

    @property
    def messages(self):
        if self.dialect == "gemini":
            roles = {"model": "assistant"}
            return [
                {"role": roles.get(c["role"], "user"), "content": c["parts"]} for c in self.body["contents"]
            ]
        found = self.body["input" if self.dialect == "responses" else "messages"]
        return [{"role": "user", "content": found}] if isinstance(found, str) else found

    @property
    def prompt(self):
        """The last text that the user sent."""
        content = [m["content"] for m in self.messages if m.get("role") == "user"][-1]
        return content if isinstance(content, str) else [p["text"] for p in content if "text" in p][-1]

    @property
    def turn(self):
        return sum(message.get("role") == "assistant" for message in self.messages)


def error(status, message="scripted failure", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def events(*data):
    text = ""
    for item in data:
        text += f"event: {item['type']}\n" if isinstance(item, dict) and "type" in item else ""
        text += f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n"
    return web.Response(text=text, content_type="text/event-stream")


def aws_events(*named):
    """Give a Bedrock stream of these pairs of a type and a payload."""
    body = b""
    for name, payload in named:
        kind = "exception" if name.endswith("Exception") else "event"
        fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
        headers = b"".join(
            b"%c%b\x07%b%b" % (len(key), key.encode(), len(value).to_bytes(2), value.encode())
            for key, value in fields.items()
        )
        data = json.dumps(payload).encode()
        frame = (16 + len(headers) + len(data)).to_bytes(4) + len(headers).to_bytes(4)
        frame += zlib.crc32(frame).to_bytes(4) + headers + data
        body += frame + zlib.crc32(frame).to_bytes(4)
    return web.Response(body=body, content_type="application/vnd.amazon.eventstream")


class ModelServer:
    """`script` gets a `Call`, and gives text, a `Reply`, a JSON body or a whole HTTP response."""

    def __init__(self, tls=None):
        self._tls = tls
        self.script = lambda call: call.prompt
        self.other = lambda http: web.Response(status=404)
        """Gives the HTTP response to a request on any other route. Those are listed in `others`."""
        self.others = []
        self.latency = 0
        self.calls, self.embeddings = [], []
        self.in_flight = self.peak = 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._listener.getsockname()[1]}/v1"
        self.flags = ("--vf-model=scripted", f"--vf-base-url={self.url}")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.call(self._start())
        return self

    def __exit__(self, *_):
        self.call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, work):
        """Run a coroutine on the server's own loop."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def plays(self, *steps):
        """Answer the calls with these, in order, and with the last one ever after."""
        first = len(self.calls)

        def script(call):
            step = steps[min(call.number - first, len(steps) - 1)]
            return step(call) if inspect.isfunction(step) else step

        self.script = script

    async def _start(self):
        app = web.Application(client_max_size=1 << 30)
        app.router.add_post("/v1/{route:chat/completions|responses|messages}", self._handle)
        app.router.add_post("/{version:v1|v1beta}/models/{model}:{method}", self._handle)
        app.router.add_post("/openai/v1/{route:chat/completions|responses}", self._handle)
        app.router.add_post("/model/{model}/{route:converse}", self._handle)
        app.router.add_post("/model/{model}/{action:invoke|invoke-with-response-stream}", self._at_a_cloud)
        app.router.add_post("/v1/projects/{place:.+}/publishers/anthropic/models/{model}", self._at_a_cloud)
        app.router.add_post("/{route:inference/v1/generate|completion}", self._handle)
        app.router.add_post("/v1/embeddings", self._embed)
        app.router.add_post("/v1/other/{rest:.*}", self._echo)
        app.router.add_route("*", "/{rest:.*}", self._other)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._listener, backlog=4096, ssl_context=self._tls).start()

    async def _embed(self, http):
        """A text's vector says which of a few topics it names."""
        self.embeddings.append(body := await http.json())
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        vectors = ([float(word in text.lower()) for word in _TOPICS] for text in texts)
        data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        usage = {"prompt_tokens": len(texts), "total_tokens": len(texts)}
        return web.json_response({"object": "list", "data": data, "model": body["model"], "usage": usage})

    async def _echo(self, http):
        return web.json_response({"echo": await http.text()})

    async def _other(self, http):
        self.others.append((http.method, http.path_qs, await http.read()))
        answer = self.other(http)
        return await answer if inspect.isawaitable(answer) else answer

    async def _at_a_cloud(self, http):
        return await self._handle(http, "messages")

    async def _handle(self, http, dialect=None):
        body = await http.json()
        dialect = dialect or http.match_info.get("route", "gemini").partition("/")[0]
        call = Call(len(self.calls), dialect, body, http)
        self.calls.append(call)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(self.latency)
            answer = self.script(call)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight -= 1
        if isinstance(answer, web.StreamResponse):
            return answer
        if isinstance(answer, dict):
            return web.json_response(answer)
        whole, stream = wire.WRITERS[call.dialect](
            Reply(answer) if isinstance(answer, str) else answer, call.number
        )
        if http.path.endswith("/invoke-with-response-stream"):
            chunks = ({"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in stream)
            return aws_events(*(("chunk", chunk) for chunk in chunks))
        is_streamed = body.get("stream") or http.query.get("alt") == "sse"
        return events(*stream) if is_streamed else web.json_response(whole)


async def never(call):
    await asyncio.Event().wait()
