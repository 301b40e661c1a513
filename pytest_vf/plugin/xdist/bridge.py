"""Under xdist, connects each worker's window to the controller's conductor.

It is there for every run with `-n`, so it loads nothing until a worker reports episodes.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import pytest

if TYPE_CHECKING:
    from pytest_vf.plugin.controller import Conductor

Message = tuple[str, Any]
"""A window sends `plan`, `refused`, `ask`, `book`, `spent` and `note`.
The scheduler sends `begin`, `grant`, `drop`, `booked`, `wind_down` and `stop`."""
Recipient = Callable[[Message], None]
CONDUCTOR = "vf-conductor"
_KEY = "vf_channel"
_DONE = "vf_done"


class Channel(Protocol):
    def send(self, message: Message, /) -> None: ...
    def setcallback(self, callback: Recipient, endmarker: Message = ...) -> None: ...


def channel_of(config: pytest.Config) -> Channel | None:
    """On an xdist worker, the way to the controller."""
    channel: Channel | None = getattr(config, "workerinput", {}).get(_KEY)
    return channel


def done_at_start(config: pytest.Config) -> list[str] | None:
    """A worker that replaces a dead one must collect what that one did, though the folder has grown since."""
    done: list[str] | None = getattr(config, "workerinput", {}).get(_DONE)
    return done


class XdistBridge:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._recipients: dict[Any, Recipient] = {}
        self._greetings: dict[Any, Message] = {}
        self._conductor: Conductor | None = None
        self._plan: str | None = None

    def pytest_configure_node(self, node: Any) -> None:
        channel = node.workerinput[_KEY] = node.gateway.newchannel()
        node.workerinput[_DONE] = self._conductor.plan.done if self._conductor else None
        channel.setcallback(partial(self._receive, node))
        self._recipients[node] = partial(_send, channel)

    def _receive(self, node: Any, message: Message) -> None:
        """Called on execnet's threads."""
        if message[0] in ("plan", "refused"):
            self._greetings[node] = message
        elif self._conductor:
            self._conductor.scheduler.receive(self._recipients[node], message)

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        kind, text = self._greetings.pop(node, (None, ""))
        if kind == "refused":
            raise pytest.UsageError(text)
        if kind == "plan":
            self._conductor = self._conductor or self._start_conductor(text)
            if text != self._plan:
                raise pytest.UsageError(
                    "The workers loaded different tasks or settings. Seed whatever is random in `load`, "
                    "and give every host the same files and VF_* variables."
                )
            self._admit_host(node, self._conductor)
            self._conductor.welcome(self._recipients[node])

    def _admit_host(self, node: Any, conductor: "Conductor") -> None:
        from pytest_vf.plugin.xdist import remotes

        if remotes.is_remote(node.gateway.spec):
            if any(model.startswith("local:") for cell in conductor.plan.cells for model in cell.live_models):
                raise pytest.UsageError(
                    "A local: model serves only this machine. Serve it, and use --vf-base-url."
                )
            remotes.watch(node.gateway)

    def _start_conductor(self, plan: str) -> "Conductor":
        from pytest_vf.plugin import options
        from pytest_vf.plugin.controller import Conductor
        from pytest_vf.plugin.xdist import remotes
        from pytest_vf.plugin.xdist.crashes import CrashRecovery
        from pytest_vf.run.plan import Plan

        if self._config.getoption("dist") == "each":
            raise pytest.UsageError(
                "--dist=each would play every episode on every worker. Use --vf-rollouts."
            )
        self._plan = plan
        self._config.pluginmanager.register(remotes.Hosts(self._config))
        session = self._config.pluginmanager.getplugin("session")
        conductor = Conductor(session, Plan.model_validate_json(plan), options.layers(self._config).resolve())
        self._config.pluginmanager.register(CrashRecovery(self._config, conductor, self._recipients))
        return conductor


def _send(channel: Channel, message: Message) -> None:
    with suppress(OSError):  # the worker is gone
        channel.send(message)
