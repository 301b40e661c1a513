"""An Inspect eval's Compose file as a sandbox and its sidecars."""

from pathlib import Path

import pytest
import yaml

from pytest_vf.errors import DataError
from pytest_vf.formats.inspect_ai.compose_layouts import compose_layout

INNER = "networks: {inner: {driver: bridge, internal: true}, outer: }"


def layout(services, more="", network=None):
    table = yaml.safe_load(f"services: {services}\n{more}")
    return compose_layout(table, Path("/eval/compose.yaml"), {"SAMPLE_METADATA_TAG": "7"}, network)


def test_the_marked_service_is_the_sandbox_and_the_others_are_sidecars():
    main = "{build: ., x-default: true, init: true, stop_grace_period: 1s, mem_limit: 0.5gb, command: serve}"
    found = layout(f"{{default: {{image: 'db:$SAMPLE_METADATA_TAG'}}, shell: {main}}}")
    assert (found.name, found.service.command) == ("shell", ["serve"])
    assert found.sandbox.model_dump(exclude_defaults=True) == {
        "dockerfile": Path("/eval/Dockerfile"),
        "memory_mb": 512,
        "network": "open",
        "services": {"default": {"image": "db:7"}},
    }


@pytest.mark.parametrize(
    ("keys", "more", "policy"),
    [
        ("", "", "open"),
        ("network_mode: bridge", "", "open"),
        ("network_mode: none", "", "none"),
        ("networks: [inner]", INNER, "none"),
        ("networks: {inner: }", INNER, "none"),
        ("networks: [inner, outer]", INNER, "open"),
        ("", INNER, "open"),
        ("", "networks: {default: {internal: true}}", "none"),
    ],
)
def test_the_network_is_the_files_unless_the_user_sets_one(keys, more, policy):
    services = f"{{default: {{image: a, {keys}}}}}"
    assert layout(services, more).sandbox.network == policy
    assert layout(services, more, ["a.example"]).sandbox.network == ["a.example"]


@pytest.mark.parametrize("name", ["default", "db"])
@pytest.mark.parametrize(
    "keys",
    [
        "privileged: true",
        "volumes: ['./data:/data']",
        "volumes_from: [other]",
        "network_mode: host",
        "network_mode: 'container:other'",
        "pid: host",
        "ipc: host",
        "cap_add: [SYS_ADMIN]",
        "security_opt: [seccomp=unconfined]",
        "devices: [/dev/null]",
        "ports: ['80:80']",
        "env_file: [keys.env]",
        "extra_hosts: ['outside:host-gateway']",
        "runtime: nvidia",
        "networks: {default: {aliases: [other]}}",
    ],
)
def test_a_key_that_reaches_the_host_or_cannot_be_honoured_is_refused(name, keys):
    services = {"default": "{image: a}", name: f"{{image: a, {keys}}}"}
    with pytest.raises(DataError, match=keys.partition(":")[0]):
        layout("{" + ", ".join(f"{name}: {text}" for name, text in services.items()) + "}")


@pytest.mark.parametrize(
    ("services", "more", "cause"),
    [
        ("{a: {image: a}}", "", "named default"),
        ("{a: {image: a, x-default: true}, b: {image: a, x-default: true}}", "", "one service"),
        ("{default: {image: a}, db: {image: a, platform: linux/amd64}}", "", "platform of a sidecar"),
        ("{default: {}}", "", "an image or a build"),
        ("{default: {image: a, working_dir: here}}", "", "workdir"),
        ("{default: {image: a, environment: [KEY=$HOME]}}", "", "pass_env"),
        ("{default: {image: a}, db: {image: a, depends_on: [default]}}", "", "depends on default"),
        ("{default: {image: a, network_mode: none}, db: {image: a}}", "", "different networks"),
        ("{default: {image: a}, db: {image: a, networks: [inner]}}", INNER, "different networks"),
        ("{default: {image: a, networks: [other]}}", INNER, "not defined"),
        ("{default: {image: a}}", "networks: [a]", "under its name"),
        ("{default: {image: a}}", "networks: {default: {external: true}}", "external"),
        ("{default: {image: a}}", "networks: {default: {driver: host}}", "driver"),
        ("{default: {image: a}}", "include: [other.yaml]", "include"),
    ],
)
def test_a_layout_that_a_sandbox_cannot_have_is_refused(services, more, cause):
    with pytest.raises(DataError, match=cause):
        layout(services, more)
