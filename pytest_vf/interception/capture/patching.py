"""Puts the wrappers in place, and takes them out again. It imports no library that the app has not."""

import inspect
import sys
import threading
from contextlib import suppress
from copy import copy
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, MethodDescriptorType, ModuleType
from typing import Any

from pytest_vf.interception.capture import attribution, clients, sockets


class Patches:
    """Keeps threads, sockets and HTTP libraries wrapped, from the first `acquire` to the last `release`.

    It is an import finder too, since an app may import its library in the middle of an episode.
    """

    def __init__(self, intercept: clients.Intercept, on_connection: sockets.OnConnection) -> None:
        self._standard = attribution.PATCHES + sockets.patches(on_connection)
        self._intercept = intercept
        self._lock = threading.RLock()
        self._users = 0
        self._applied: dict[tuple[Any, str], tuple[Any, Any]] = {}

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            sys.meta_path.insert(0, self)
            self._apply(self._standard)
        for name in sys.modules.keys() & clients.LIBRARIES:
            self._apply_to(name, import_module(name))  # which waits if another thread is importing it

    def keep_in_a_fork(self) -> None:
        """Acquire for good in a process that has just been forked."""
        self._lock = threading.RLock()  # a thread that does not exist here may hold the old one
        self._users += 1
        if self._users == 1:
            sys.meta_path.insert(0, self)
            self._apply(self._standard)
            for name in sys.modules.keys() & clients.LIBRARIES:
                self._apply_to(name, sys.modules[name])

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users:
                return
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for (cls, name), (original, wrapper) in list(self._applied.items()):
                # A wrapper that someone else has wrapped since must stay. It does nothing between episodes.
                if vars(cls).get(name) in (wrapper, original):
                    setattr(cls, name, original)
                    del self._applied[cls, name]

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find an HTTP library through the other finders, and have it patched as soon as it is loaded."""
        if name not in clients.LIBRARIES:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            run = loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                self._apply_to(name, module)

            loader = copy(loader)  # one loader may serve many modules
            loader.exec_module = run_and_patch
            spec.loader = loader
        return spec

    def _apply_to(self, name: str, library: ModuleType) -> None:
        with suppress(AttributeError):  # a stand-in of the same name
            self._apply(clients.patches(name, library, self._intercept))

    def _apply(self, patches: list[attribution.Patch]) -> None:
        with self._lock:
            if not self._users:  # the last episode ended while the library was being imported
                return
            for cls, name, wrap in patches:
                original = inspect.getattr_static(cls, name, None)
                if (cls, name) not in self._applied and isinstance(
                    original, FunctionType | MethodDescriptorType
                ):
                    wrapper = wrap(original)
                    self._applied[cls, name] = original, wrapper
                    setattr(cls, name, wrapper)
