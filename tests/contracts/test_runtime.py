"""Every runtime of ours, under the contract that other packages import too."""

import pytest

from pytest_vf.agents.registry import installed
from pytest_vf.contracts import RuntimeContract
from support import sandboxes
from support.hosted import client

SETTINGS = {
    "subprocess": dict,
    "bubblewrap": sandboxes.bubblewrap,
    "docker": sandboxes.in_docker,
    "docker-busybox-nonroot": lambda: sandboxes.in_docker(
        image=sandboxes.BUSYBOX, relay_image=sandboxes.PYTHON, user="1234:1234"
    ),
    "podman": sandboxes.podman,
    "podman-nonroot": lambda: sandboxes.podman() | {"user": "1234:1234"},
    "apptainer": sandboxes.apptainer,
    "kubernetes": sandboxes.kubernetes,
    "kubernetes-nonroot": lambda: sandboxes.kubernetes() | {"user": "1234:1234", "volume_claim": "programs"},
    "modal": dict,
    "modal-nonroot": lambda: {"user": "agent"},
    "e2b": dict,
    "prime": dict,
}
LARGE = ("apptainer", "kubernetes", "prime")
KINDS = [pytest.param(k, marks=[pytest.mark.large_install(k)] * k.startswith(LARGE)) for k in SETTINGS]


def test_every_installed_runtime_is_under_contract():
    assert set(installed("runtime")) <= set(SETTINGS)


class TestRuntime(RuntimeContract):
    @pytest.fixture(params=KINDS)
    def runtime_settings(self, request):
        self.runtime = request.param.partition("-")[0]
        if self.runtime in client.SDKS:
            request.getfixturevalue("stand_in")(self.runtime)
        return SETTINGS[request.param]()
