"""Puts the wrappers in place, and takes them out again. It imports no library that the app has not."""

import inspect
import sys
import threading
from contextlib import suppress
from copy import copy
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pytest_vf.interception.capture import attribution, clients


class Patches:
    """Applied while anyone uses it. It is an import finder too, since an app may import a library late."""

    def __init__(self, intercept: clients.Intercept) -> None:
        self._intercept = intercept
        self._lock = threading.RLock()
        self._users = 0
        self._applied: dict[tuple[type, str], tuple[Any, Any]] = {}

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            sys.meta_path.insert(0, self)
            self._apply(attribution.PATCHES)
        for name in sys.modules.keys() & clients.LIBRARIES:
            self._apply_to(name, import_module(name))  # which waits if another thread is importing it

    def release(self) -> None:
        """A wrapper that someone else has wrapped since must stay. It does nothing between episodes."""
        with self._lock:
            self._users -= 1
            if self._users:
                return
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for (cls, name), (original, wrapper) in list(self._applied.items()):
                if vars(cls)[name] in (wrapper, original):
                    setattr(cls, name, original)
                    del self._applied[cls, name]

    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        others = (
            (finder for finder in sys.meta_path if finder is not self) if name in clients.LIBRARIES else ()
        )
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            run = loader.exec_module

            def run_and_patch(module: ModuleType) -> None:
                run(module)
                self._apply_to(name, module)

            spec.loader = loader = copy(loader)  # one loader may serve many modules
            loader.exec_module = run_and_patch
        return spec

    def _apply_to(self, name: str, library: ModuleType) -> None:
        with suppress(AttributeError):  # a stand-in of the same name
            self._apply(clients.patches(name, library, self._intercept))

    def _apply(self, patches: list[attribution.Patch]) -> None:
        with self._lock:
            for cls, name, wrap in patches if self._users else ():
                if (cls, name) not in self._applied and inspect.isfunction(original := vars(cls).get(name)):
                    self._applied[cls, name] = original, (wrapper := wrap(original))
                    setattr(cls, name, wrapper)
