"""Stands in for Modal, on the gRPC stubs in its wheel."""

import inspect
import posixpath
import socket
from collections import Counter
from functools import partial
from hashlib import md5, sha256

import grpclib.server
from aiohttp import web
from grpclib import GRPCError, Status
from modal_proto import api_grpc, api_pb2, task_command_router_grpc, task_command_router_pb2

from support.hosted.platform import KEY, Cut, Output, Refusal, feed, serve

_STATUSES = {429: Status.RESOURCE_EXHAUSTED, 400: Status.INVALID_ARGUMENT, 500: Status.DATA_LOSS}
_BUILDER = {"image_builder_version": "2025.06"}


class Modal:
    """Each method is named as a call of the protocol, and gives the fields of its answers."""

    def __init__(self, platform):
        self._platform, self._http = platform, platform.url
        self._files, self._mounts, self._processes = {}, {}, {}
        self._outputs, self._written = {}, Counter()

    async def put_blob(self, request):
        self._files[request.match_info["id"]] = data = await request.read()
        return web.Response(headers={"ETag": md5(data).hexdigest()})

    async def AppGetOrCreate(self, asked):
        return {"app_id": "ap-1"}

    async def EnvironmentGetOrCreate(self, asked):
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": _BUILDER}}

    async def AuthTokenGet(self, asked):
        return {"token": "e30.eyJleHAiOjQwMDAwMDAwMDB9.x"}

    async def BlobCreate(self, asked):
        name = self._platform.name("bl-")
        return {"blob_ids": [name], "upload_urls": {"items": [f"{self._http}/blobs/{name}"]}}

    async def MountBatchedCheckExistence(self, asked):
        return {
            "missing_sha256_hex_hashes": [one for one in asked.sha256_hex_hashes if one not in self._files]
        }

    async def MountPutFile(self, asked):
        if asked.WhichOneof("data_oneof"):
            self._files[asked.sha256_hex] = data = asked.data or self._files.pop(asked.data_blob_id, b"")
            self._platform.uploaded += len(data)
        return {"exists": asked.sha256_hex in self._files}

    async def MountGetOrCreate(self, asked):
        name = "mo-" + sha256(repr(sorted(map(str, asked.files))).encode()).hexdigest()[:20]
        self._mounts[name] = list(asked.files)
        return {"mount_id": name}

    async def ImageGetOrCreate(self, asked):
        image, images = asked.image, self._platform.images
        name = "im-" + sha256(image.SerializeToString(deterministic=True)).hexdigest()[:20]
        if name not in images:
            base, lines, folder = (
                images[image.base_images[0].image_id] if image.base_images else (None, [], "/")
            )
            root = await self._platform.copy(base)
            for line in image.dockerfile_commands:
                word, _, rest = line.partition(" ")
                if word == "RUN" and await self._platform.run_in(root, rest):
                    return {"image_id": name, "result": {"status": 2, "exception": f"failed: {line}"}}
                if word == "WORKDIR":
                    folder = posixpath.join(folder, rest)
                    (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
                for file in self._mounts[image.context_mount_id] if word == "COPY" else ():
                    (root / rest.split()[-1].lstrip("/") / file.filename.lstrip("/")).write_bytes(
                        self._files[file.sha256_hex]
                    )
            images[name] = root, [*lines, *image.dockerfile_commands], folder
        return {"image_id": name, "result": {"status": 1}, "metadata": _BUILDER}

    async def SandboxCreateV2(self, asked):
        definition, resources = asked.definition, asked.definition.resources
        if 0 < resources.milli_cpu < 125 or 0 < resources.memory_mb < 128:
            raise Refusal(400)
        root, lines, folder = self._platform.images[definition.image_id]
        box = await self._platform.create(
            "sb-",
            root,
            labels={tag.tag_name: tag.tag_value for tag in asked.tags},
            lifetime=definition.timeout_secs,
            network=definition.network_access.network_access_type != api_pb2.NetworkAccess.BLOCKED,
            image=lines[0].removeprefix("FROM "),
            cpus=resources.milli_cpu_max / 1000,
            memory_mb=resources.memory_mb_max,
            folder=folder,
        )
        access = {"url": self._platform.url, "jwt": "dummy"}
        return {"sandbox_id": box.id, "task_id": f"ta-{box.id}", "command_router_access": access}

    async def SandboxTerminateV2(self, asked):
        await self._platform.boxes[asked.sandbox_id].end()
        return {}

    async def SandboxListPage(self, asked):
        wanted = {tag.tag_name: tag.tag_value for tag in asked.tags}
        found = [box for box in self._platform.running if wanted.items() <= box.asked["labels"].items()]
        found = [box for box in found if box.id > asked.page_token][:2]
        return {
            "sandboxes": [{"sandbox": {"id": box.id}} for box in found],
            "next_page_token": found[-1].id if found else "",
        }

    async def SandboxTagsGetV2(self, asked):
        labels = self._platform.boxes[asked.sandbox_id].asked["labels"]
        return {"tags": [{"tag_name": name, "tag_value": value} for name, value in labels.items()]}

    async def TaskExecStart(self, asked):
        assert not asked.HasField("timeout_secs")
        box = self._box(asked)
        self._processes[asked.exec_id] = await box.spawn(asked.command_args, box.asked["folder"])
        self._outputs[asked.exec_id] = Output(self._processes[asked.exec_id])
        return {}

    async def TaskExecStdinWrite(self, asked):
        self._box(asked)
        data = asked.data[self._written[asked.exec_id] - asked.offset :]
        self._written[asked.exec_id] += len(data)
        await feed(self._processes[asked.exec_id], data)
        self._platform.cut("input", asked.data)
        return {}

    async def TaskExecStdioRead(self, asked):
        is_stdout = asked.file_descriptor == task_command_router_pb2.TASK_EXEC_STDIO_FILE_DESCRIPTOR_STDOUT
        skipped = asked.offset
        async for name, data in self._outputs[asked.exec_id].after(0):
            if (name == "stdout") == is_stdout:
                if rest := data[skipped:]:
                    self._platform.cut("output", rest)
                    yield {"data": rest}
                skipped = max(skipped - len(data), 0)
        self._box(asked)

    def _box(self, asked):
        box = self._platform.boxes.get(asked.task_id.removeprefix("ta-"))
        if not (box and box.is_running):
            raise GRPCError(Status.NOT_FOUND, "the sandbox has ended")
        return box


async def _answer(modal, name, stream):
    if not (method := getattr(modal, name, None)):
        raise GRPCError(Status.UNIMPLEMENTED, name)
    if stream.metadata.get("x-modal-token-secret", KEY) != KEY:
        raise GRPCError(Status.UNAUTHENTICATED, "Token not found")
    try:
        answer = method(await stream.recv_message())
        if inspect.isawaitable(answer):
            return await stream.send_message(stream._send_type(**await answer))
        async for fields in answer:
            await stream.send_message(stream._send_type(**fields))
    except Cut:
        raise GRPCError(Status.UNAVAILABLE, "cut") from None
    except Refusal as refusal:
        raise GRPCError(_STATUSES[refusal.status], "refused") from None


async def set_up(platform, app):
    modal, listener = Modal(platform), socket.create_server(("127.0.0.1", 0), backlog=1024)
    app.router.add_put("/blobs/{id}", modal.put_blob)
    platform.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    servicers = [
        type(
            "Servicer",
            (base,),
            {n: partial(_answer, modal, n) for n in base.__abstractmethods__},
        )()
        for base in (api_grpc.ModalClientBase, task_command_router_grpc.TaskCommandRouterBase)
    ]
    await grpclib.server.Server(servicers).start(sock=listener, backlog=1024)


serve(set_up)
