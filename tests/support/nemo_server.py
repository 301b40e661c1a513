"""The counter's resources server, built on the real nemo-gym package. It runs on that package's Python."""

import sys

import uvicorn
from fastapi import Request
from nemo_gym.base_resources_server import BaseResourcesServerConfig, BaseVerifyRequest, SimpleResourcesServer
from nemo_gym.server_utils import SESSION_ID_KEY

totals = {}


class Verified(BaseVerifyRequest):
    verifier_metadata: dict
    agent_ref: dict


class Counter(SimpleResourcesServer):
    async def seed_session(self, request: Request, body: dict):
        totals[request.session[SESSION_ID_KEY]] = body["start"]
        return {}

    async def add(self, request: Request, body: dict):
        totals[request.session[SESSION_ID_KEY]] += body["n"]
        return {"total": totals[request.session[SESSION_ID_KEY]]}

    async def verify(self, request: Request, body: Verified):
        goal, kinds = body.verifier_metadata["goal"], [item.type for item in body.response.output]
        assert kinds == ["reasoning", *["function_call", "function_call_output"] * 2, "message"], kinds
        if goal == 13:
            return {"reward": 0, "_ng_failure_class": "judge_failed"}
        return {**body.model_dump(), "reward": float(totals[request.session[SESSION_ID_KEY]] == goal)}


config = BaseResourcesServerConfig(host="127.0.0.1", port=int(sys.argv[1]), entrypoint="", name="counter")
server = Counter.model_construct(config=config)
app = server.setup_webserver()
app.post("/add")(server.add)
uvicorn.run(app, host=config.host, port=config.port, log_level="warning")
