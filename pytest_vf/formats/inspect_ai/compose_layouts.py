"""Lays out the services of an Inspect eval's Compose file as a sandbox and its sidecars."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from pytest_vf.errors import DataError
from pytest_vf.formats.compose import ComposeService, services_in
from pytest_vf.formats.compose_variables import Variables
from pytest_vf.formats.refusals import refusals
from pytest_vf.sandbox.sandbox_settings import Network, Sandbox


@dataclass(frozen=True)
class Layout:
    """The containers of one sample."""

    sandbox: Sandbox
    name: str = "default"
    """Inspect's name for the sandbox itself."""
    service: ComposeService | None = None
    """How the sandbox starts, unless it just waits for commands."""
    platform: str | None = None
    """What its image must be made for, such as `linux/amd64`."""


class _Service(ComposeService):
    """A service, with the further keys that Inspect's evals commonly have."""

    networks: list[str] | dict[str, None] = []
    network_mode: Literal["none", "bridge"] | None = None
    platform: Literal["linux/amd64", "linux/arm64"] | None = None
    runtime: Literal["runc"] | None = None
    init: bool = False
    """This is accepted and unused, since a sandbox's first process always reaps orphans."""
    stop_grace_period: str | None = None
    """This is accepted and unused, since a container is removed only after its sample is scored."""


def compose_layout(
    table: dict[str, Any], path: Path, variables: Variables, network: Network | None
) -> Layout:
    """Make the default service the sandbox. `network` takes the place of the file's own."""
    others = {key: value for key, value in table.items() if key != "networks"}
    services = services_in(others, path, variables, _Service)
    marked = [name for name, service in services.items() if service.extensions.get("x-default")]
    if len(marked) > 1 or not (marked or "default" in services):
        raise DataError(f"{path}: one service must be named default, or have x-default")
    [name] = marked or ["default"]
    own_network = _network_of(list(services.values()), table.get("networks") or {}, path)
    main = services.pop(name)
    if main.volumes:
        raise DataError(f"{path}: service {name}: volumes is not supported")
    if any(name in service.depends_on for service in services.values()):
        raise DataError(f"{path}: a service that depends on {name} is not supported")
    if any(service.platform for service in services.values()):
        raise DataError(f"{path}: the platform of a sidecar is not supported")
    source = main.source(path)
    if not source:
        raise DataError(f"{path}: service {name} needs an image or a build")
    sidecars = {name: service.as_sidecar(path) for name, service in services.items()}
    try:
        sandbox = Sandbox(
            **source, **main.settings(), network=network or own_network, services=sidecars or None
        )
    except ValidationError as error:
        raise DataError(f"{path}: service {name}: {refusals(error)}") from None
    return Layout(sandbox, name, main, main.platform)


def _network_of(services: list[_Service], declared: Any, path: Path) -> Network:
    """Return the policy of services that can all reach each other, as a sandbox and its sidecars do."""
    modes = [service.network_mode for service in services]
    joined = {frozenset(service.networks or ["default"]) for service in services}
    if len(joined) > 1 or (len(services) > 1 and any(modes)):
        raise DataError(f"{path}: services on different networks are not supported")
    if modes == ["none"]:
        return "none"
    if not isinstance(declared, dict):
        raise DataError(f"{path}: networks must hold each network under its name")
    are_internal = [_is_internal(name, declared, path) for name in sorted(joined.pop())]
    return "none" if all(are_internal) else "open"


def _is_internal(name: str, declared: dict[str, Any], path: Path) -> bool:
    keys = declared.get(name) or {}
    if not isinstance(keys, dict) or name not in (*declared, "default"):
        raise DataError(f"{path}: the network {name} is not defined")
    for key, value in keys.items():
        if (key, value) not in (("driver", "bridge"), ("internal", True), ("internal", False)):
            raise DataError(f"{path}: network {name}: {key} is not supported")
    return bool(keys.get("internal"))
