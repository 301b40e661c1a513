"""`vf serve` plays episodes on request, over HTTP."""

import asyncio
import os
import signal
import socket
import sys
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from aiohttp import web

from pytest_vf.cli.shared import layers_of, require
from pytest_vf.errors import ConfigError
from pytest_vf.run.run import NotesOnStderr
from pytest_vf.serve.catalog import Catalog, tasksets_in
from pytest_vf.serve.routes import LOOPBACK, Play, Server, play_here

_GRACE_SECONDS = 5


def main(arguments: Namespace) -> None:
    token = os.environ.get(arguments.token_env or "", "").strip() or None
    if token is None and (arguments.token_env or arguments.host not in LOOPBACK):
        raise ConfigError(
            "Beyond loopback a token is needed. Put one in a variable, and name that with --token-env."
        )
    layers = layers_of(arguments)
    catalog = Catalog(tasksets_in(Path(arguments.path)), layers, NotesOnStderr())
    family = socket.AF_INET6 if ":" in arguments.host else socket.AF_INET
    with ExitStack() as stack:
        listener = stack.enter_context(
            socket.create_server((arguments.host, arguments.port), family=family, backlog=4096)
        )
        play: Play = partial(play_here, catalog)
        workers = 1
        if arguments.ray:
            require("ray")
            os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
            if any(model.startswith("local:") for model in catalog.models):
                raise ConfigError("A local: model serves only this machine. Serve it, and use --base-url.")
            from pytest_vf.serve.worker_pool import Pool

            pool = Pool(arguments.ray, Path(arguments.path), layers, arguments.workers)
            stack.callback(pool.close)
            play = pool.play
            workers = pool.most
        stack.callback(catalog.run.close)
        catalog.start()
        server = Server(catalog, play, token, catalog.config.concurrency * workers)
        asyncio.run(_serve(server, catalog, listener))


async def _serve(server: Server, catalog: Catalog, listener: socket.socket) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        else:
            loop.add_signal_handler(number, stop.set)
    runner = web.AppRunner(
        server.app, access_log=None, handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS
    )
    await runner.setup()
    try:
        site = web.SockSite(runner, listener, backlog=4096)
        await site.start()
        print(f"Serving {', '.join(catalog.tasks)} at {site.name}", flush=True)
        await stop.wait()
    finally:
        await runner.cleanup()
        await catalog.close()
