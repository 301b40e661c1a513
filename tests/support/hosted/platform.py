"""What the stand-ins for Modal, E2B and Prime share: real processes in bubblewrap, and a route for tests.

An image is a folder under the host's /usr. Names of images and resources are noted, and have no effect.
Nothing of an image's config reaches a process, but for Modal's and E2B's WORKDIR from a Dockerfile.
"""

import asyncio
import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from aiohttp import web

from support.hosted.registry import Registry

KEY = "dummy-platform-key"
_USERS = "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"


class Refusal(Exception):
    def __init__(self, status):
        self.status = status


class Cut(Exception):
    """The connection drops, and the sandbox lives on."""


class Box:
    def __init__(self, name, root, asked):
        self.id, self.root, self.asked, self.processes = name, root, asked, []
        self.is_running = True

    async def spawn(self, argv, cwd="/", variables=()):
        options = ["--bind", self.root, "/", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
        options += ["--ro-bind-try", "/etc/alternatives", "/etc/alternatives", "--chdir", cwd]
        options += ["--ro-bind", self.root / "etc/vmstat", "/proc/vmstat"]  # not the host's
        options += ["--unshare-pid", "--die-with-parent"] + ["--unshare-net"] * (not self.asked["network"])
        options += ["--unshare-user", "--uid", "0", "--gid", "0"] * bool(os.getuid())
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        env = {"PATH": "/usr/bin:/bin", "HOME": "/root", **dict(variables)}
        process = await asyncio.create_subprocess_exec(
            shutil.which("bwrap"), *options, *argv, env=env, **pipes
        )
        self.processes.append(process)
        return process

    async def end(self):
        self.is_running = False
        for process in self.processes:
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.to_thread(shutil.rmtree, self.root, ignore_errors=True)


class Platform:
    def __init__(self, folder):
        self._folder, self._numbers = Path(folder), count(1)
        self.url, self.boxes, self.images = None, {}, {}
        self.registry = None
        self._reset()

    def _reset(self):
        self.boxes, self.quota, self.failures = {}, None, []
        self.refusals = self.peak = self.uploaded = self.pending = 0
        self.cuts = {"output": 0, "input": 0}

    def cut(self, direction, data):
        """Drop the connection at a large piece, as many times as a test has ordered."""
        if len(data) > 30_000 and self.cuts[direction]:
            self.cuts[direction] -= 1
            raise Cut

    def name(self, prefix):
        return f"{prefix}{next(self._numbers):023}"

    async def copy(self, image=None):
        """The folder of a new image or sandbox."""
        root = self._folder / self.name("")
        if image:
            await (await asyncio.create_subprocess_exec("cp", "-a", image, root)).wait()
            return root
        for name in ("tmp", "etc", "root", "home/user"):
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text(_USERS)
        (root / "etc/vmstat").write_text("oom_kill 1\n")
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        return root

    async def run_in(self, root, command, cwd="/", variables=()):
        """A step of a build."""
        process = await Box("", root, {"network": False}).spawn(["sh", "-c", command], cwd, variables)
        await process.communicate()
        return process.returncode

    async def create(self, prefix, image, /, **asked):
        """`asked` has at least `labels`, `lifetime` and `network`."""
        if self.failures:
            raise Refusal(self.failures.pop(0))
        if self.quota is not None and len(self.running) >= self.quota:
            self.refusals += 1
            raise Refusal(429)
        box = Box(self.name(prefix), None, asked)
        self.boxes[box.id] = box
        self.peak = max(self.peak, len(self.running))
        box.root = await self.copy(image)
        asyncio.get_running_loop().call_later(asked["lifetime"], lambda: asyncio.ensure_future(box.end()))
        return box

    @property
    def running(self):
        return [box for box in self.boxes.values() if box.is_running]

    async def control(self, request):
        """Tests set `quota`, `failures` and `cuts`, `end` a sandbox, and add one of a `stranger`."""
        order = await request.json()
        if order.pop("reset", None):
            await asyncio.gather(*(box.end() for box in self.running))
            self._reset()
        if name := order.pop("end", None):
            await self.boxes[name].end()
        if (labels := order.pop("stranger", None)) is not None:
            await self.create("sb-", None, labels=labels, lifetime=600, network=False)
        vars(self).update(order)
        boxes = [{"id": box.id, "running": box.is_running, **box.asked} for box in self.boxes.values()]
        counts = {name: getattr(self, name) for name in ("url", "refusals", "peak", "uploaded", "cuts")}
        return web.json_response({"boxes": boxes, "pulls": self.registry.pulls, **counts})


class Output:
    """The pieces of a process's streams, each with its name. They are read even if no client listens."""

    def __init__(self, process):
        self.pieces, self._open, self._changed = [], 2, asyncio.Condition()
        self._tasks = [asyncio.create_task(self._copy(process, name)) for name in ("stdout", "stderr")]

    async def _copy(self, process, name):
        data = True
        while data:
            data = await getattr(process, name).read(1 << 16)
            async with self._changed:
                self.pieces += [(name, data)] * bool(data)
                self._open -= not data
                self._changed.notify_all()

    async def after(self, count):
        while True:
            async with self._changed:
                while count == len(self.pieces) and self._open:
                    await self._changed.wait()
            if count == len(self.pieces):
                return
            yield self.pieces[count]
            count += 1


async def feed(process, data):
    with suppress(ConnectionError):
        process.stdin.write(data)
        await process.stdin.drain()


async def connect_stream(request, messages):
    """Answer a streaming call of the Connect protocol, which ends it at the deadline that the client set."""
    response = web.StreamResponse(headers={"content-type": request.content_type})
    await response.prepare(request)
    milliseconds, end = int(request.headers.get("connect-timeout-ms", 0)), b"{}"
    try:
        async with asyncio.timeout(milliseconds / 1000 or None):
            async for data in messages:
                await response.write(struct.pack("!BI", 0, len(data)) + data)
    except ConnectionError:  # the client has hung up
        return response
    except Cut:
        request.transport.abort()
        return response
    except TimeoutError:
        end = b'{"error": {"code": "deadline_exceeded"}}'
    except Refusal:
        end = b'{"error": {"code": "unavailable", "message": "The sandbox was not found"}}'
    with suppress(ConnectionError):
        await response.write(struct.pack("!BI", 2, len(end)) + end)
    return response


def serve(set_up):
    """`set_up` gets the platform and the web application. The port is the program's last argument."""

    async def main(folder):
        platform, app, port = Platform(folder), web.Application(client_max_size=1 << 30), int(sys.argv[-1])
        platform.url = f"http://127.0.0.1:{port}"
        app.router.add_post("/control", platform.control)
        platform.registry = Registry(app)
        await set_up(platform, app)
        await (runner := web.AppRunner(app, access_log=None, handler_cancellation=True)).setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (ended := asyncio.Event()).set)
        await ended.wait()
        await asyncio.gather(*(box.end() for box in platform.running))

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
