"""What a Harbor task's files come to, without playing it."""

import asyncio
from pathlib import PurePosixPath
from unittest.mock import create_autospec

import pytest

import pytest_vf as vf
from pytest_vf.formats.harbor import Harbor
from pytest_vf.formats.harbor.ignore_files import included_entries

COMPOSE = "environment/docker-compose.yaml"
TEMPLATE = """
services:
  main:
    image: ${MAIN_IMAGE_NAME}
    build: {context: "${CONTEXT_DIR}"}
    network_mode: ${NETWORK_MODE:-bridge}
    environment: ["TEST_DIR=${TEST_DIR}"]
    deploy: {resources: {limits: {memory: "${MEMORY}", cpus: "${CPUS}"}}}
    volumes:
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}:rw
      - {type: bind, source: "${HOST_VERIFIER_LOGS_PATH}", target: "${ENV_VERIFIER_LOGS_PATH}"}
"""
SERVER = '[[environment.mcp_servers]]\nname = "s"\nurl = "http://localhost:9000"\n'


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def load(tmp_path):
    def load(files, **settings):
        least = ["task.toml", "instruction.md", "tests/test.sh", "environment/Dockerfile"]
        write(tmp_path / "one", dict.fromkeys(least, "") | files)
        [task] = Harbor(path=tmp_path, **settings).load()
        return task

    return load


@pytest.mark.parametrize(("toml", "limits"), [("cpus = 2\nmemory = '4G'", (2, 4096)), ("", (None, None))])
def test_harbors_old_template_changes_nothing(load, tmp_path, toml, limits):
    sandbox = load({COMPOSE: TEMPLATE, "task.toml": f"[environment]\n{toml}"}).sandbox
    assert (sandbox.cpus, sandbox.memory_mb) == limits
    assert (sandbox.dockerfile, sandbox.env) == (tmp_path / "one/environment/Dockerfile", {"TEST_DIR": ""})


def test_an_unknown_entrypoint_is_an_error_unless_the_user_does_without_it(load, tmp_path):
    def set_up(entrypoint, **settings):
        runtime = create_autospec(vf.Runtime, instance=True, sandbox=vf.Sandbox())
        runtime.image_entrypoint = entrypoint
        runtime.as_user.return_value = runtime
        runtime.run.return_value.exit_code = 0
        asyncio.run(load({}, **settings).setup(runtime))
        return any("/serve" in call.args[0] for call in runtime.run.call_args_list)

    with pytest.raises(vf.Fault, match="needs_entrypoint=false"):
        set_up(None)
    assert not set_up(None, needs_entrypoint=False)
    assert not set_up([])
    assert set_up(["/serve"])
    assert set_up(["/serve"], needs_entrypoint=False)
    assert Harbor(path=tmp_path, needs_entrypoint=False).model_dump() == Harbor(path=tmp_path).model_dump()


def test_another_volume_is_refused_unless_the_user_does_without_it(load):
    files = {COMPOSE: TEMPLATE + "      - ${CONTEXT_DIR}/../..:/shared"}
    assert "one at /shared" in load(files).refusal
    assert load(files, ignored_mounts=["/shared/"]).refusal is None


@pytest.mark.parametrize("services", ["main: {network_mode: host}", "main: {network_mode: bridge}, db: {}"])
def test_a_network_mode_that_would_change_something_is_refused(load, services):
    assert "network_mode" in load({COMPOSE: f"services: {{{services}}}"}).refusal


@pytest.mark.parametrize(
    ("toml", "main", "image"),
    [
        ("", "image: a", None),
        ("docker_image = 'b'", "image: a", "a"),
        ("docker_image = 'b'", "build: .", "b"),
    ],
)
def test_main_gets_the_image_that_harbor_gives_it(load, toml, main, image):
    task = load({"task.toml": f"[environment]\n{toml}", COMPOSE: f"services: {{main: {{{main}}}}}"})
    assert (task.sandbox.image, task.sandbox.dockerfile is None) == (image, bool(image))


def test_where_the_variables_of_a_compose_file_come_from(load, monkeypatch):
    for name in ("TASK", "LISTED", "FILE", "UNLISTED", "CPUS"):
        monkeypatch.setenv(name, "host")
    files = {
        "task.toml": "[environment]\ncpus = 1\nenv = {TASK = '${NO:-{task}}'}",
        "environment/.env": "TASK=file\nLISTED=file\nFILE=file",
        COMPOSE: "services: {db: {image: db, command: '$CPUS $TASK $LISTED $FILE ${UNLISTED:-default}'}}",
    }
    task = load(files, pass_env=["CPUS", "TASK", "LISTED"])
    assert task.sandbox.services["db"].command == ["1", "{task}", "host", "file", "default"]
    assert "$UNLISTED" in load({COMPOSE: "services: {db: {image: $UNLISTED}}"}).refusal


def test_a_servers_headers_are_filled_in_and_not_recorded(load, monkeypatch):
    files = {"task.toml": SERVER + "headers = {Authorization = 'Bearer ${T}', X-Team = '${TEAM:-red}-$1'}"}
    monkeypatch.setenv("T", "first")
    assert "$T" in load(files).refusal
    task = load(files, pass_env=["T"])
    assert task.servers[0].headers == {"Authorization": "Bearer first", "X-Team": "red-$1"}
    assert "first" not in task.model_dump_json() + repr(task.servers)
    monkeypatch.setenv("T", "second")
    assert load(files, pass_env=["T"]).hash == task.hash


@pytest.mark.parametrize("headers", ["{'a b' = 'c'}", '{a = "b\\nc"}', "{a = '${'}"])
def test_a_malformed_header_is_refused(load, headers):
    assert "header" in load({"task.toml": f"{SERVER}headers = {headers}"}).refusal


def test_harborignore_follows_gits_rules_from_the_folder_down(tmp_path):
    names = ["test.sh", "a.log", "keep.log", "top", "sub/top", "sub/b.log", "sub/keep.log", "build/x"]
    write(tmp_path / "tests", dict.fromkeys(names, ""))
    rules = {
        ".harborignore": "test.sh",
        "tests/.harborignore": "*.log\n!keep.log\n/top\nbuild/\n!build/x",
        "tests/sub/.harborignore": "!b.log\nkeep.log",
    }
    write(tmp_path, rules)
    (tmp_path / "tests/to-ignored").symlink_to("a.log")
    (tmp_path / "tests/to-kept").symlink_to("test.sh")
    found = {str(entry.path) for entry in included_entries(tmp_path / "tests", PurePosixPath())}
    assert found == {".", "test.sh", "keep.log", "sub", "sub/top", "sub/b.log", "to-kept"}
