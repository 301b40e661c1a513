"""Stands in for E2B: the routes of its SDK's generated client, and the messages of its process_pb."""

import io
import posixpath
import tarfile
from urllib.parse import parse_qsl

from aiohttp import web
from e2b.api.client.models import NewSandboxV2
from e2b.envd.process import process_pb
from protobuf import Oneof

from support.hosted.platform import KEY, Cut, Output, Refusal, connect_stream, feed, serve

_Event = process_pb.ProcessEvent
_TIME = "2030-01-01T00:00:00Z"


class E2b:
    def __init__(self, platform):
        self._platform, self._files, self._builds = platform, {}, {}
        self._outputs = {}

    async def request_build(self, request):
        asked = {"cpuCount": 2, "memoryMB": 1024, **await request.json()}
        cpus, memory = asked["cpuCount"], asked["memoryMB"]
        if (cpus != 1 and cpus % 2) or memory % 2 or memory < 128:
            raise Refusal(400)
        self._builds[name := asked["name"]] = asked
        names = {"names": [name], "tags": [], "aliases": [name]}
        return web.json_response({"templateID": name, "buildID": "b", "public": False, **names}, status=202)

    async def find_files(self, request):
        name = request.match_info["hash"]
        return web.json_response(
            {"present": name in self._files, "url": f"{request.url.origin()}/files/{name}"}, status=201
        )

    async def put_files(self, request):
        self._files[request.match_info["hash"]] = data = await request.read()
        self._platform.uploaded += len(data)
        return web.Response()

    async def build(self, request):
        asked, name = await request.json(), request.match_info["name"]
        assert not asked.get("startCmd")
        base, about = self._platform.images.get(
            asked.get("fromTemplate"), (None, {"image": asked.get("fromImage")})
        )
        root, build = await self._platform.copy(base), self._builds[name]
        about = {
            "folder": "/home/user",
            **about,
            "cpus": build.get("cpuCount"),
            "memory_mb": build.get("memoryMB"),
            "storage_mb": build.get("minFreeDiskMb"),
        }
        build["status"] = "ready"
        variables = {}  # they last for the build alone
        for step in asked["steps"]:
            if step["type"] == "ENV":
                variables |= zip(step["args"][::2], step["args"][1::2], strict=True)
                variables.pop("PATH", None)
            if step["type"] == "RUN" and await self._platform.run_in(
                root, step["args"][0], about["folder"], variables
            ):
                build["status"] = "error"
            if step["type"] == "WORKDIR":
                about["folder"] = posixpath.join(about["folder"], step["args"][0])
                (root / about["folder"].lstrip("/")).mkdir(parents=True, exist_ok=True)
            if step["type"] == "COPY":
                with tarfile.open(fileobj=io.BytesIO(self._files[step["filesHash"]])) as files:
                    (root / step["args"][1].lstrip("/")).write_bytes(
                        files.extractfile(step["args"][0]).read()
                    )
        self._platform.images[name] = root, about
        return web.Response(status=202)

    async def build_status(self, request):
        name = request.match_info["name"]
        status = self._builds[name]["status"]
        return web.json_response(
            {"templateID": name, "buildID": "b", "status": status, "logs": [], "logEntries": []}
        )

    async def create(self, request):
        asked = NewSandboxV2.from_dict(await request.json())
        assert asked.network.allow_public_traffic is False
        root, about = self._platform.images[asked.template_id]
        box = await self._platform.create(
            "i",
            root,
            labels=asked.metadata or {},
            lifetime=asked.timeout or 300,
            network=asked.allow_internet_access is not False,
            **about,
        )
        return web.json_response(_described(box), status=201)

    async def kill(self, request):
        box = self._platform.boxes.get(request.match_info["id"])
        if not (box and box.is_running):
            raise Refusal(404)
        await box.end()
        return web.Response(status=204)

    async def list(self, request):
        wanted, after = dict(parse_qsl(request.query.get("metadata", ""))), request.query.get("nextToken", "")
        found = [box for box in self._platform.running if wanted.items() <= box.asked["labels"].items()]
        found = [box for box in found if box.id > after][:2]
        return web.json_response(
            list(map(_described, found)), headers={"x-next-token": found[-1].id} if found else {}
        )

    async def start_process(self, request):
        box, asked = self._box(request), process_pb.StartRequest.from_json((await request.read())[5:])
        assert asked.stdin
        process = await box.spawn([asked.process.cmd, *asked.process.args], box.asked["folder"])
        self._outputs[process] = Output(process)
        return await self._stream(request, box, len(box.processes), process_pb.StartResponse)

    async def connect(self, request):
        asked = process_pb.ConnectRequest.from_json((await request.read())[5:])
        return await self._stream(
            request, self._box(request), asked.process.selector.value, process_pb.ConnectResponse
        )

    async def _stream(self, request, box, pid, response):
        process = box.processes[pid - 1]
        output = self._outputs[process]
        missed = len(output.pieces)  # envd replays nothing

        async def events():
            yield Oneof("start", _Event.StartEvent(pid=pid))
            async for name, data in output.after(missed):
                self._platform.cut("output", data)
                yield Oneof("data", _Event.DataEvent(output=Oneof(name, data)))
            if not box.is_running:
                raise Refusal(502)
            yield Oneof("end", _Event.EndEvent(exit_code=await process.wait(), exited=True))

        messages = (response(event=_Event(event=one)).to_json().encode() async for one in events())
        return await connect_stream(request, messages)

    async def send_input(self, request):
        asked = process_pb.SendInputRequest.from_json(await request.read())
        await feed(self._box(request).processes[asked.process.selector.value - 1], asked.input.input.value)
        try:
            self._platform.cut("input", asked.input.input.value)
        except Cut:
            request.transport.abort()
        return web.json_response({})

    async def health(self, request):
        self._box(request)
        return web.Response(status=204)

    def _box(self, request):
        box = self._platform.boxes.get(request.headers["E2b-Sandbox-Id"])
        if not (box and box.is_running):
            raise Refusal(502)
        return box


def _described(box):
    return {
        "templateID": "t",
        "sandboxID": box.id,
        "clientID": "c",
        "envdVersion": "0.6.4",
        "state": "running",
        "startedAt": _TIME,
        "endAt": _TIME,
        "expiresAt": _TIME,
        "pausedRetentionSeconds": 0,
        "cpuCount": 2,
        "memoryMB": 512,
        "diskSizeMB": 1024,
        "metadata": box.asked["labels"],
    }


@web.middleware
async def refusing(request, handler):
    try:
        if request.headers.get("X-API-KEY", KEY) != KEY:
            raise Refusal(401)
        return await handler(request)
    except Refusal as refusal:
        body = {"code": refusal.status, "message": "refused"}
        if refusal.status == 502:
            body["message"] = "The sandbox was not found"
        return web.json_response(body, status=refusal.status, headers={"Retry-After": "0"})


async def set_up(platform, app):
    e2b = E2b(platform)
    app.middlewares.append(refusing)
    app.add_routes(
        [
            web.post("/v3/templates", e2b.request_build),
            web.get("/templates/{name}/files/{hash}", e2b.find_files),
            web.put("/files/{hash}", e2b.put_files),
            web.post("/v2/templates/{name}/builds/{build}", e2b.build),
            web.get("/templates/{name}/builds/{build}/status", e2b.build_status),
            web.post("/v2/sandboxes", e2b.create),
            web.get("/v2/sandboxes", e2b.list),
            web.delete("/sandboxes/{id}", e2b.kill),
            web.post("/process.Process/Start", e2b.start_process),
            web.post("/process.Process/Connect", e2b.connect),
            web.post("/process.Process/SendInput", e2b.send_input),
            web.get("/health", e2b.health),
        ]
    )


serve(set_up)
