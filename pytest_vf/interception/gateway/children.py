"""Gives the gateway's variables to the processes that this one starts.

`os.environ` stays as it is, so a client in this process still calls its provider, and is captured once.
"""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import wraps
from importlib import import_module
from multiprocessing.process import BaseProcess
from typing import Any
from urllib.parse import urlsplit

Variables = Callable[[], Mapping[str, str]]
"""Gives the variables for a process that is about to start. They are empty if it is to be left alone."""
_PLACE_OF_ENV = 10
"""Where `env` stands among the arguments of `Popen`."""
_ENVIRONMENT_LOCK = threading.RLock()
_BLOCKS: list[Mapping[str, str]] = []
"""The variables of each open block of `_inherited`. Several threads may be in one."""


def give_to_children(variables: Variables, cleanup: ExitStack) -> None:
    """Wrap the functions that start a process, until `cleanup` unwinds."""
    wrappers = (
        (subprocess.Popen, "__init__", _with_env),  # which asyncio uses too
        (BaseProcess, "start", _with_inherited_env),
        (os, "system", _with_inherited_env),
        (os, "fork", _with_env_in_the_fork),
        (os, "forkpty", _with_env_in_the_fork),
    )
    for owner, name, wrap in wrappers:
        if original := getattr(owner, name, None):  # Windows cannot fork
            setattr(owner, name, wrap(original, variables))
            cleanup.callback(setattr, owner, name, original)


def changes_to(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Give what a child with this environment gets. An address that is meant for it alone is kept."""
    changes = {name: url for name, url in variables.items() if env.get(name) in (None, os.environ.get(name))}
    has_a_proxy = any(name.lower() in ("http_proxy", "all_proxy") for name in env)
    if changes and has_a_proxy:  # which could not reach the gateway, and would get the app's key in the clear
        host = urlsplit(next(iter(changes.values()))).hostname or ""
        listed = env.get("no_proxy") or env.get("NO_PROXY")
        if listed != "*":
            changes["no_proxy"] = changes["NO_PROXY"] = f"{listed},{host}" if listed else host
    return changes


def _with_env(original: Any, variables: Variables) -> Any:
    @wraps(original)
    def start(process: Any, *args: Any, **options: Any) -> None:
        if ours := variables():
            if len(args) > _PLACE_OF_ENV:
                env = _environment(args[_PLACE_OF_ENV], ours)
                args = (*args[:_PLACE_OF_ENV], env, *args[_PLACE_OF_ENV + 1 :])
            else:
                options["env"] = _environment(options.get("env"), ours)
        original(process, *args, **options)

    return start


def _environment(given: Mapping[Any, Any] | None, ours: Mapping[str, str]) -> dict[str, str]:
    if given is None:
        given = os.environ
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    return env | changes_to(env, ours)


def _with_inherited_env(original: Any, variables: Variables) -> Any:
    @wraps(original)
    def start(*args: Any, **options: Any) -> Any:
        with _inherited(changes_to(os.environ, variables())):
            return original(*args, **options)

    return start


def _with_env_in_the_fork(original: Any, variables: Variables) -> Any:
    """The variables are for a program that the fork may become. `capture/` redirects its own clients."""

    @wraps(original)
    def fork() -> Any:
        changes = changes_to(os.environ, variables())
        if changes:  # a fork in the middle of the listener's import would inherit that import's lock
            import_module("pytest_vf.interception.gateway.gateway")
        parent = os.getpid()
        result = original()
        if os.getpid() != parent:
            for name, value in changes.items():
                os.putenv(name, value)
        return result

    return fork


@contextmanager
def _inherited(changes: Mapping[str, str]) -> Iterator[None]:
    """In this block, a child inherits these variables. `putenv` does that behind the back of `os.environ`."""
    with _ENVIRONMENT_LOCK:
        _BLOCKS.append(changes)
        for name, value in changes.items():
            os.putenv(name, value)
    try:
        yield
    finally:
        with _ENVIRONMENT_LOCK:
            _BLOCKS.remove(changes)
            for name in set(changes).difference(*_BLOCKS):
                if name in os.environ:
                    os.putenv(name, os.environ[name])
                else:
                    os.unsetenv(name)
