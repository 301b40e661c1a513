"""A small resources server in NeMo Gym's protocol. Start it with: python server.py 8400"""

import sys
from uuid import uuid4

from aiohttp import web

routes, totals = web.RouteTableDef(), {}


@routes.post("/seed_session")
async def seed_session(request):
    totals[session := uuid4().hex] = (await request.json())["start"]
    response = web.json_response({})
    response.set_cookie("session", session)
    return response


@routes.post("/add")
async def add(request):
    session = request.cookies["session"]
    totals[session] += (await request.json())["n"]
    return web.json_response({"total": totals[session]})


@routes.post("/verify")
async def verify(request):
    row = await request.json()
    is_right = totals.pop(request.cookies["session"]) == row["verifier_metadata"]["goal"]
    return web.json_response({**row, "reward": float(is_right)})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(routes)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
