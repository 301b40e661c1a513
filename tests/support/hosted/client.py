"""Starts the stand-ins, and points the SDKs at them."""

import json
import sys
import tempfile
import urllib.request
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import pytest

from support import sandboxes
from support.hosted.platform import KEY
from support.project import REPO
from support.servers import listening

SDKS = {"modal": "modal", "e2b": "e2b", "prime": "prime_sandboxes"}
KEY_VARIABLES = {"modal": "MODAL_TOKEN_SECRET", "e2b": "E2B_API_KEY", "prime": "PRIME_API_KEY"}
_ADDRESS_VARIABLES = {
    "modal": ["MODAL_SERVER_URL"],
    "e2b": ["E2B_API_URL", "E2B_SANDBOX_URL"],
    "prime": ["PRIME_API_BASE_URL"],
}


class StandIns(ExitStack):
    """One server for each platform, since Modal's SDK keeps its first address."""

    def __init__(self):
        super().__init__()
        self._origins = {}

    def use(self, name, set_variable, python=sys.executable):
        if python == sys.executable and not find_spec(SDKS[name]):
            pytest.skip(f"needs the extra {name}")
        sandboxes.program("bwrap")
        if name not in self._origins:
            server = listening(python, "-m", f"support.hosted.{name}_server", cwd=REPO / "tests")
            self._origins[name] = self.enter_context(server)[0]
        control = partial(_control, self._origins[name])
        url = control(reset=True)["url"]
        assert url.startswith("http://127.0.0.1:")
        variables = dict.fromkeys(_ADDRESS_VARIABLES[name], url) | {KEY_VARIABLES[name]: KEY}
        variables["DOCKER_CONFIG"] = self.enter_context(tempfile.TemporaryDirectory())  # no real sign-in
        if name == "modal":
            variables["MODAL_TOKEN_ID"] = "dummy"
        if name == "prime":  # its SDK keeps tokens there
            variables["HOME"] = self.enter_context(tempfile.TemporaryDirectory())
        for variable, value in variables.items():
            set_variable(variable, value)
        control.registry = self._origins[name].removeprefix("http://")
        return control


def _control(origin, **order):
    with urllib.request.urlopen(f"{origin}/control", json.dumps(order).encode()) as reply:
        return json.load(reply)
