"""Stands in for Prime, with the models and the command_session messages of its SDK."""

from aiohttp import web
from prime_sandboxes import CreateSandboxRequest
from prime_sandboxes._proto.command_session import command_session_pb2 as session

from support.hosted.platform import KEY, Cut, Output, Refusal, connect_stream, feed, serve

_TIME = "2099-01-01T00:00:00Z"


class Prime:
    def __init__(self, platform):
        self._platform, self._processes = platform, {}
        self._outputs, self._inputs = {}, set()

    async def create(self, request):
        asked = CreateSandboxRequest.model_validate(await request.json())
        fresh = None, asked.docker_image, asked.disk_size_gb
        root, image, disk_gb = self._platform.images[asked.checkpoint_id] if asked.checkpoint_id else fresh
        box = await self._platform.create(
            "p",
            root,
            labels=dict(label.split("=") for label in asked.labels),
            lifetime=asked.timeout_minutes * 60,
            network=asked.network_allowlist != [],
            image=image,
            cpus=asked.cpu_cores,
            memory_mb=asked.memory_gb * 1024,
            storage_mb=disk_gb * 1024,
        )
        return web.json_response(_described(box))

    async def statuses(self, request):
        boxes = (self._platform.boxes[name] for name in (await request.json())["sandbox_ids"])
        found = [{"sandbox_id": box.id, "status": _described(box)["status"]} for box in boxes]
        if self._platform.pending:
            found = [one | {"status": "PENDING"} for one in found]
        return web.json_response({"statuses": found, "errors": []})

    async def get(self, request):
        described = _described(self._box(request))
        if self._platform.pending:
            self._platform.pending -= 1
            described["status"] = "PENDING"
        return web.json_response(described)

    async def auth(self, request):
        place = {"gateway_url": self._platform.url, "user_ns": "gateway", "job_id": self._box(request).id}
        return web.json_response({**place, "token": KEY, "expires_at": _TIME})

    async def delete(self, request):
        await self._box(request).end()
        return web.json_response({})

    async def list(self, request):
        wanted = dict(label.split("=") for label in request.query.getall("labels", []))
        boxes = self._platform.running if request.query.get("is_active") else self._platform.boxes.values()
        found = [box for box in boxes if wanted.items() <= box.asked["labels"].items()]
        found = [box for box in found if box.id > request.query.get("cursor", "")]
        page = {
            "page": 1,
            "perPage": 2,
            "hasNext": len(found) > 2,
            "next_cursor": found[1].id if found[2:] else None,
        }
        return web.json_response({"sandboxes": list(map(_described, found[:2])), **page})

    async def checkpoint(self, request):
        box, name = self._box(request), self._platform.name("c")
        assert (await request.json())["ttl_seconds"]
        root = await self._platform.copy(box.root)
        self._platform.images[name] = root, box.asked["image"], box.asked["storage_mb"] / 1024
        self._platform.uploaded += 1
        return web.json_response(_checkpoint(name))

    async def checkpoints(self, request):
        names = (await request.json())["checkpoint_ids"]
        return web.json_response({"checkpoints": list(map(_checkpoint, names)), "errors": []})

    async def start_process(self, request):
        box, asked = self._box(request), session.StartRequest.FromString((await request.read())[5:])
        process = self._processes[asked.session_uuid] = await box.spawn(
            [asked.command.cmd, *asked.command.args], "/root"
        )
        self._outputs[asked.session_uuid] = Output(process)
        return await self._stream(request, box, asked.session_uuid, 0, session.StartResponse)

    async def reconnect(self, request):
        box, asked = self._box(request), session.ConnectRequest.FromString((await request.read())[5:])
        name = asked.session.session_uuid
        return await self._stream(request, box, name, asked.after_sequence, session.ConnectResponse)

    async def _stream(self, request, box, name, after, response):
        process = self._processes[name]

        async def events():
            yield {"start": {"pid": process.pid, "output_replay": True}}
            sequence = after
            async for stream, data in self._outputs[name].after(after):
                self._platform.cut("output", data)
                yield {"data": {stream: data, "sequence": (sequence := sequence + 1)}}
            if not box.is_running:
                raise Refusal(404)
            yield {"end": {"exit_code": await process.wait(), "output_sequence": sequence}}

        return await connect_stream(
            request, (response(event=one).SerializeToString() async for one in events())
        )

    async def send_input(self, request):
        asked = session.SendInputRequest.FromString(await request.read())
        self._box(request)
        if asked.input_uuid not in self._inputs:
            self._inputs.add(asked.input_uuid)
            await feed(self._processes[asked.session.session_uuid], asked.input.stdin)
        try:
            self._platform.cut("input", asked.input.stdin)
        except Cut:
            request.transport.abort()
        return web.Response(content_type="application/proto")

    def _box(self, request):
        box = self._platform.boxes.get(request.match_info["id"])
        if not (box and box.is_running):
            raise Refusal(404)
        return box


def _described(box):
    return {
        "id": box.id,
        "name": "n",
        "dockerImage": "i",
        "status": "RUNNING" if box.is_running else "TERMINATED",
        "cpuCores": 1,
        "memoryGB": 1,
        "diskSizeGB": 5,
        "diskMountPath": "/",
        "gpuCount": 0,
        "timeoutMinutes": 1,
        "createdAt": _TIME,
        "updatedAt": _TIME,
        "labels": list(map("=".join, box.asked["labels"].items())),
    }


def _checkpoint(name):
    times = {"created_at": _TIME, "updated_at": _TIME}
    return {"id": name, "sandbox_id": "s", "state": "DURABLE", "depth": 1, "docker_image": "i", **times}


@web.middleware
async def refusing(request, handler):
    try:
        is_registry = request.path.startswith(("/v2/", "/token"))
        if not is_registry and request.headers.get("Authorization", f"Bearer {KEY}") != f"Bearer {KEY}":
            raise Refusal(401)
        return await handler(request)
    except Refusal as refusal:
        body = {"code": "not_found"} if request.path.startswith("/gateway") else {"detail": "refused"}
        return web.json_response(body, status=refusal.status)


async def set_up(platform, app):
    prime, api, gateway = Prime(platform), "/api/v1/sandbox", "/gateway/{id}/command_session.CommandSession"
    app.middlewares.append(refusing)
    app.add_routes(
        [
            web.post(api, prime.create),
            web.get(api, prime.list),
            web.post(f"{api}/status:batchGet", prime.statuses),
            web.post(f"{api}/checkpoints:batchGet", prime.checkpoints),
            web.post(api + "/{id}/auth", prime.auth),
            web.post(api + "/{id}/checkpoints", prime.checkpoint),
            web.get(api + "/{id}", prime.get),
            web.delete(api + "/{id}", prime.delete),
            web.post(f"{gateway}/Start", prime.start_process),
            web.post(f"{gateway}/SendInput", prime.send_input),
            web.post(f"{gateway}/Connect", prime.reconnect),
        ]
    )


serve(set_up)
