"""Containers beside the episode's own. They share its network, and so its policy."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from secrets import token_hex

import pytest_vf as vf
from pytest_vf.extend import Service, start_thread
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.docker import engine

_READY_SECONDS = 300


class Sidecar:
    def __init__(self, name: str, service: Service, image: str) -> None:
        self._name, self._service, self._image = name, service, image
        self._container = f"vf-{cleanup.OWNER}-{token_hex(4)}"
        self._starting: Future[None] | None = None

    async def start(self, beside: str) -> None:
        cleanup.ensure_process()
        engine.count_container(made=True)
        self._starting = start_thread(self._create, beside)
        with engine.faults(f"The service {self._name} did not start"):
            await asyncio.wrap_future(self._starting)
        try:
            async with asyncio.timeout(_READY_SECONDS):
                while not await engine.call(self._is_ready):  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        except TimeoutError:
            raise vf.Fault(
                "runtime", f"The service {self._name} was not ready in {_READY_SECONDS} s."
            ) from None

    async def remove(self) -> None:
        if self._starting:
            with suppress(Exception):  # a cancelled start goes on in its thread
                await asyncio.wrap_future(self._starting)
            await engine.call(engine.remove_container, self._container)
            engine.count_container(made=False)

    def _create(self, beside: str) -> None:
        api, service = engine.api(), self._service
        api.create_container(
            self._image,
            name=self._container,
            **service.model_dump(include={"command", "entrypoint", "user"}),
            environment=service.env,
            working_dir=service.workdir,
            labels={engine.OWNER_LABEL: cleanup.OWNER},
            use_config_proxy=False,
            host_config=api.create_host_config(network_mode=f"container:{beside}"),
        )
        api.start(self._container)

    def _is_ready(self) -> bool:
        api = engine.api()
        state = api.inspect_container(self._container)["State"]
        if not state["Running"] and (state["ExitCode"] or self._service.ready):
            output = api.logs(self._container, tail=20).decode(errors="replace")
            raise vf.Fault("runtime", f"The service {self._name} ended with {state['ExitCode']}:\n{output}")
        if self._service.ready is None:
            return True
        api.exec_start(check := api.exec_create(self._container, self._service.ready))
        return bool(api.exec_inspect(check)["ExitCode"] == 0)
