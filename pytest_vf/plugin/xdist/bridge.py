"""Under xdist, connects each worker to the run in the controller.

It is there for every run with `-n`, so it loads nothing until a worker reports episodes.
"""

import os
from typing import TYPE_CHECKING, Any

import pytest

from pytest_vf.plugin.names import NO_EPISODES
from pytest_vf.plugin.xdist.link import Channel, Link

if TYPE_CHECKING:
    from pytest_vf.plugin.controller import Controller
    from pytest_vf.run.plan import Plan

_OUR_SEED = "PYTEST_VF_HASH_SEED"
_KEY = "vf_channel"
_DONE = "vf_done"
_MAY_DIFFER: dict[str, Any] = {
    # These come from the baseline, which a remote host need not have.
    "beyond_count": True,
    "renamed": True,
    # These also cover the inputs that a taskset ignores, so `scoring_change` compares them.
    "cells": {"__all__": {"scorer", "reward_code", "reward_inputs"}},
}


def channel_of(config: pytest.Config) -> Channel | None:
    """Give the way to the controller, if this is an xdist worker."""
    channel: Channel | None = getattr(config, "workerinput", {}).get(_KEY)
    return channel


def done_at_start(config: pytest.Config) -> list[str] | None:
    """Give the jobs that a resume found done.

    A worker that replaces a dead one must collect what that one did, though the folder has grown since.
    """
    done: list[str] | None = getattr(config, "workerinput", {}).get(_DONE)
    return done


def share_a_hash_seed(config: pytest.Config) -> None:
    """Give all workers one hash seed, so that they load a `set` of tasks in one order. It is random."""
    if "PYTHONHASHSEED" not in os.environ:
        os.environ["PYTHONHASHSEED"] = os.environ[_OUR_SEED] = str(1 + int.from_bytes(os.urandom(3)))
        config.add_cleanup(_drop_our_seed)


def forget_the_hash_seed(config: pytest.Config) -> None:
    """Hide that seed from a worker's tests, and from the programs that they start."""
    if hasattr(config, "workerinput"):
        _drop_our_seed()


def _drop_our_seed() -> None:
    if os.environ.pop(_OUR_SEED, None):
        os.environ.pop("PYTHONHASHSEED", None)


class XdistBridge:
    """The controller's plugin that checks each worker's plan, and connects the worker to the run."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._links: dict[Any, Link] = {}
        self._controller: Controller | None = None

    def pytest_configure_node(self, node: Any) -> None:
        link = Link(node.gateway.newchannel())
        self._links[node] = link
        node.workerinput[_KEY] = link.channel
        node.workerinput[_DONE] = self._controller.plan.done if self._controller else None

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        link = self._links[node]
        kind, text = link.greeting
        if kind == "refused":
            raise pytest.UsageError(text)
        plugin = self._config.pluginmanager.getplugin(NO_EPISODES)
        if kind == "no episodes" and plugin:
            from pytest_vf.run.plan import Plan

            plugin.plan = Plan.model_validate_json(text)
        if kind == "plan":
            self._controller = self._controller or self._start_controller(text)
            _refuse_if_different(self._controller.plan, text)
            self._admit_host(node, self._controller)
            link.connect(self._controller)
            self._hand_over_import_calls(self._controller)

    def _hand_over_import_calls(self, controller: "Controller") -> None:
        """The controller imports the conftest files too."""
        from pytest_vf.plugin.collect.import_calls import ImportCalls

        ImportCalls.hand_over(self._config, lambda message: controller.run.receive(lambda _: None, message))

    def _admit_host(self, node: Any, controller: "Controller") -> None:
        from pytest_vf.plugin.xdist import remotes

        if remotes.is_remote(node.gateway.spec):
            models = [model for cell in controller.plan.cells for model in cell.live_models]
            if any(model.startswith("local:") for model in models):
                raise pytest.UsageError(
                    "A local: model serves only this machine. Serve it, and use --vf-base-url."
                )
            remotes.watch(node.gateway)

    def _start_controller(self, plan: str) -> "Controller":
        from pytest_vf.plugin import options
        from pytest_vf.plugin.controller import Controller
        from pytest_vf.plugin.xdist import remotes
        from pytest_vf.plugin.xdist.crashes import CrashRecovery
        from pytest_vf.run.plan import Plan

        if self._config.getoption("dist") == "each":
            raise pytest.UsageError(
                "--dist=each would play every episode on every worker. Use --vf-rollouts."
            )
        self._config.pluginmanager.register(remotes.Hosts(self._config))
        session = self._config.pluginmanager.getplugin("session")
        settings = options.layers(self._config).resolve()
        controller = Controller(session, Plan.model_validate_json(plan), settings)
        self._config.pluginmanager.register(CrashRecovery(self._config, controller, self._links))
        return controller


def _refuse_if_different(first: "Plan", text: str) -> None:
    """Refuse a worker whose plan is not that of the first one."""
    from pytest_vf.records.stored import scoring_change

    other = first.model_validate_json(text)
    problem = "The workers loaded different tasks or settings."
    if first.model_dump(exclude=_MAY_DIFFER) != other.model_dump(exclude=_MAY_DIFFER):
        raise pytest.UsageError(
            f"{problem} Seed whatever is random in `load`, "
            "sort what comes from a set, and give every host the same files and VF_* variables."
        )
    tasks = {item.task for item in first.items.values()}
    for one, two in zip(first.cells, other.cells, strict=True):
        if change := scoring_change(one, two, tasks):
            raise pytest.UsageError(f"{problem} Between two of them, {change}.")
