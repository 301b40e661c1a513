"""The HTTP routes of `vf serve`, which give episodes as msgpack."""

import hmac
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from pytest_vf.config.secrets import redact
from pytest_vf.config.tables import validate
from pytest_vf.errors import ConfigError, DataError, Fault
from pytest_vf.records import wire
from pytest_vf.records.episode import redact_record
from pytest_vf.records.messages import Json
from pytest_vf.serve.catalog import Catalog, Order, RunStopped

LOOPBACK = ("127.0.0.1", "localhost", "::1")
Play = Callable[[Order], Awaitable[list[Json]]]
_WAITING_PER_SLOT = 4


async def play_here(catalog: Catalog, order: Order) -> list[Json]:
    """Play an order in this process, and return its episodes as they are sent."""
    return [redact_record(wire.to_wire(episode)) for episode in await catalog.play(order)]


class Server:
    """An aiohttp app that checks each order and has `play` play it. `room` episodes can be played at once."""

    def __init__(self, catalog: Catalog, play: Play, token: str | None, room: int) -> None:
        self._catalog = catalog
        self._play = play
        self._token = token
        self._limit = room * (1 + _WAITING_PER_SLOT)
        self._accepted = 0
        self.app = web.Application(middlewares=[self._guard])
        self.app.router.add_get("/health", self._health)
        self.app.router.add_get("/info", self._info)
        self.app.router.add_post("/run_rollout", partial(self._run, False))
        self.app.router.add_post("/run_group", partial(self._run, True))

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        if self._token is None and request.url.host not in LOOPBACK:  # a web page that rebinds its name
            return _refusal(403, "Without a token, this server answers only to a loopback name.")
        if self._token and request.path != "/health":
            given = request.headers.get("authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return _refusal(401, "The token is wrong or missing.")
        return await handler(request)

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok", "episodes": self._accepted})

    async def _info(self, request: web.Request) -> web.Response:
        return web.Response(body=wire.pack(self._catalog.info()), content_type=wire.MEDIA_TYPE)

    async def _run(self, is_group: bool, request: web.Request) -> web.Response:
        if request.content_type != wire.MEDIA_TYPE:  # which a web page cannot send unasked
            return _refusal(415, f"Send {wire.MEDIA_TYPE}.")
        try:
            order = validate(Order, wire.unpack(await request.read()))
            if order.n > 1 and not is_group:
                raise ConfigError("n is for run_group.")
            self._catalog.jobs_for(order)
        except (ConfigError, DataError) as error:
            return _refusal(400, str(error))
        except (ValueError, TypeError):
            return _refusal(400, "The request is not a msgpack map of plain values.")
        if self._accepted and self._accepted + order.n > self._limit:
            return _refusal(503, "Too many episodes are waiting.", {"Retry-After": "1"})
        self._accepted += order.n
        try:
            episodes = await self._play(order)
        except Fault as fault:
            return _refusal(402 if isinstance(fault, RunStopped) else 500, str(fault))
        finally:
            self._accepted -= order.n
        return web.Response(body=wire.pack({"episodes": episodes}), content_type=wire.MEDIA_TYPE)


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(status=status, text=redact(message), headers=headers)
