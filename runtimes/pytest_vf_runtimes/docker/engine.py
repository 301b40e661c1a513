"""The connection to the engine. Its SDK blocks, so every call goes to a thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import pytest_vf as vf
from pytest_vf.extend import in_thread, public_url
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.docker import ssh

if TYPE_CHECKING:
    from filelock import BaseFileLock

T = TypeVar("T")
OWNER_LABEL = "pytest-vf.owner"
_TIMEOUT = 300
_connecting = threading.Lock()


def api() -> Any:
    """Return the SDK's low-level client, which all threads share."""
    with _connecting:
        return _connect()


@cache
def _connect() -> Any:
    import docker

    address = os.environ.get("DOCKER_HOST", "")
    settings = dict[str, Any](timeout=_TIMEOUT, max_pool_size=64)
    try:
        address = address or cast(Any, docker.ContextAPI).kwargs_from_context().get("base_url", "")
        if address.startswith("ssh://"):
            return docker.APIClient(ssh.forwarded(address), **settings)
        return docker.from_env(**settings).api
    except (docker.errors.DockerException, OSError, ValueError) as error:
        place = public_url(address or "its usual socket")
        raise vf.Fault(
            "runtime",
            f"No Docker engine answers at {place}: {_root_cause(error)}.\n"
            "Start one, or set DOCKER_HOST. With --vf-runtime=subprocess, commands run on this machine.",
            fatal=True,
        ) from None


async def call(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """Make a blocking call to the engine on a thread. The SDK's errors become a `Fault`."""
    with faults("Docker failed"):
        return await in_thread(function, *args, **kwargs)


@contextmanager
def faults(what: str, *, fatal: bool = False) -> Iterator[None]:
    """Turn the SDK's errors into a `Fault` whose message starts with `what`."""
    from docker.errors import APIError, DockerException
    from requests import RequestException

    try:
        yield
    except APIError as error:
        raise vf.Fault("runtime", f"{what}: {error.explanation}", fatal=fatal) from None
    except (DockerException, RequestException) as error:
        raise vf.Fault("runtime", f"{what}: {_root_cause(error)}", fatal=fatal) from None


def across_workers(name: str) -> "BaseFileLock":
    """Return a lock of this name that all processes of this user share."""
    from filelock import FileLock
    from platformdirs import user_cache_path

    return FileLock(user_cache_path("pytest-vf", ensure_exists=True) / "locks" / f"{name}.lock")


def remove_container(name: str) -> None:
    from docker.errors import APIError, NotFound

    with suppress(NotFound):
        try:
            api().remove_container(name, v=True, force=True)
        except APIError as error:
            if error.status_code != 409:  # it is removing itself
                raise
            api().wait(name, condition="removed", timeout=_TIMEOUT)


def count_container(*, made: bool) -> None:
    """Tell the cleanup process of a container that we make or have removed.

    A running sandbox removes itself when we die, but a service, or a container not yet started, would stay.
    """
    cleanup.count(remove_containers_of, made=made)


def remove_containers_of(owner: str) -> None:
    for container in api().containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"}):
        remove_container(container["Id"])


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
