"""Our server, in front of a scripted provider."""

from contextlib import asynccontextmanager

from pytest_vf.config.settings import AgentSettings, Price, Provider
from pytest_vf.interception.meter import Meter
from pytest_vf.interception.pipeline import CallHooks, Pipeline, Routes
from pytest_vf.interception.recorder import Recorder
from pytest_vf.interception.server import Server
from pytest_vf.interception.toolbox import Toolbox
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.remote import Remote
from pytest_vf.models.upstream import Position
from pytest_vf.records.trace import Trace

DIALECTS = ["chat", "responses", "messages", "gemini"]


def pipeline_to(upstream, system_prompt=None, **settings):
    settings = AgentSettings.model_validate(settings)
    return Pipeline(
        upstream=upstream,
        routes=Routes(lambda _: upstream, {}, Price()),
        position=Position("t", "h", 0, "agent", 0),
        settings=settings,
        timeout=settings.limits.timeout,
        recorder=Recorder(Trace(), Meter()),
        hooks=CallHooks(),
        system_prompt=system_prompt,
    )


@asynccontextmanager
async def serving(model, dialect="chat", name="scripted", system_prompt=None, sampling=None, **limits):
    """Gives the origin, the key and the trace."""
    upstream = Remote(Endpoint(name, model.url, (dialect,)), Provider(), Price())
    pipeline = pipeline_to(upstream, system_prompt, sampling=sampling or {}, limits=limits)
    server = Server()
    try:
        async with server.admit(pipeline, Toolbox([])) as key:
            yield f"http://127.0.0.1:{server.port}", key, pipeline.trace
    finally:
        await server.close()
        await upstream.close()
