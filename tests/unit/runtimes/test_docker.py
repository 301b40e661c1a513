"""What the docker runtime does beyond the contract."""

import asyncio
import gzip
import hashlib
import io
import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tarfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import pytest_vf as vf
from pytest_vf_runtimes.docker import Docker, DockerSettings, images, volumes
from support import sandboxes
from support.project import wait_until

pytestmark = pytest.mark.heavy


@pytest.fixture
async def start():
    sandboxes.engine()
    runtimes = []

    async def start(**settings):
        runtimes.append(runtime := Docker(DockerSettings(**settings or {"image": sandboxes.PYTHON})))
        await runtime.prepare()
        await runtime.start()
        return runtime

    yield start
    for runtime in runtimes:
        await runtime.stop()


def container_of(runtime):
    return sandboxes.engine().containers.get(runtime._main.name)


async def test_limits_user_folder_and_no_network(start):
    runtime = await start(
        image=sandboxes.PYTHON, user="nobody", workdir="/srv/app", cpus=0.5, memory_mb=64, max_processes=40
    )
    assert (await runtime.run("id -un; pwd; touch mine && ls /sys/class/net")).stdout.split()[:2] == [
        "nobody",
        "/srv/app",
    ]
    host = container_of(runtime).attrs["HostConfig"]
    assert (host["NetworkMode"], host["NanoCpus"], host["Binds"] or []) == ("none", 500_000_000, [])
    assert (await runtime.run(["python3", "-c", "b'x' * (200 << 20)"])).exit_code == 137
    assert "fork" in (await runtime.run("for n in $(seq 60); do sleep 1 & done; wait")).stderr.lower()


async def test_a_service_has_limits_of_its_own(start):
    service = {"image": sandboxes.BUSYBOX, "command": ["sleep", "60"], "cpus": 0.25, "memory_mb": 32}
    runtime = await start(image=sandboxes.BUSYBOX, services={"db": service})
    host = sandboxes.engine().containers.get(runtime._services["db"].name).attrs["HostConfig"]
    assert (host["NanoCpus"], host["Memory"]) == (250_000_000, 32 << 20)


async def test_the_network_is_opened_on_request(start):
    runtime = await start(image=sandboxes.BUSYBOX, network="open")
    assert container_of(runtime).attrs["HostConfig"]["NetworkMode"] == "default"


@pytest.mark.parametrize("image", [sandboxes.PYTHON, sandboxes.BUSYBOX])
async def test_an_agent_cannot_end_its_container(start, image):
    runtime = await start(image=image)
    await runtime.run("echo log > /proc/1/fd/1; (sleep 0.1 &); kill -9 1; kill -INT 1; kill -9 -1")
    assert ") Z " not in (await runtime.run("sleep 0.3; cat /proc/[0-9]*/stat")).stdout


async def test_a_container_killed_from_outside_is_a_fault(start):
    runtime = await start()
    command = asyncio.create_task(runtime.run("touch begun; sleep 100"))
    await runtime.run("until [ -e begun ]; do sleep 0.05; done")
    await asyncio.to_thread(container_of(runtime).kill)
    with pytest.raises(vf.Fault):
        await command
    await asyncio.sleep(1)
    with pytest.raises(vf.Fault):
        await runtime.read("begun")


async def test_a_file_that_shrinks_under_a_read_is_named(start):
    runtime = await start()
    await runtime.run("touch log; (while :; do head -c 5000000 /dev/zero > log; done) >/dev/null 2>&1 &")

    async def read_until_it_fails():
        while True:
            await runtime.read("log")

    with pytest.raises(OSError, match=r"changed while it was read.*/log"):
        await read_until_it_fails()


async def test_a_cancelled_start_leaves_no_container():
    client = sandboxes.engine()
    runtime = Docker(DockerSettings(image=sandboxes.BUSYBOX))
    await runtime.prepare()
    starting = asyncio.create_task(runtime.start())
    await asyncio.sleep(0.01)
    starting.cancel()
    await runtime.stop()
    assert not client.api.containers(all=True, filters={"name": runtime._main.name})


async def test_a_dockerfile_is_built_once(start, tmp_path, caplog):
    caplog.set_level(logging.INFO, "pytest_vf.notices")
    (tmp_path / "word").write_text(word := secrets.token_hex())
    (tmp_path / "Dockerfile").write_text(
        f"FROM {sandboxes.BUSYBOX}\nWORKDIR /app\nCOPY word .\nENTRYPOINT false"
    )
    runtimes = await asyncio.gather(*(start(dockerfile=tmp_path / "Dockerfile") for _ in range(2)))
    assert [await runtime.read("word") for runtime in runtimes] == [word.encode()] * 2
    assert caplog.text.count("building") == 1


async def test_an_image_that_is_gone_does_not_keep_a_program_from_other_images(tmp_path):
    engine = sandboxes.engine()
    (program := tmp_path / "agent").write_text("echo hi")
    with pytest.raises(vf.Fault, match="Cannot copy agent"):
        await volumes.holding(program, "vf-test-gone")
    volume = engine.volumes.get(await volumes.holding(program, sandboxes.BUSYBOX))
    volume.remove()
    assert volume.attrs["Labels"] == {"pytest-vf.program": "agent"}


async def test_a_programs_files_keep_the_times_that_python_checks_its_bytecode_by(tmp_path):
    engine = sandboxes.engine()
    (program := tmp_path / "agent.py").write_text("pass")
    os.utime(program, (1000, 1000))
    volume = await volumes.holding(program, sandboxes.BUSYBOX)
    stat = ["stat", "-c", "%Y", "/v/agent.py"]
    mounts = [f"{volume}:/v"]
    seen = engine.containers.run(sandboxes.BUSYBOX, stat, volumes=mounts, network_mode="none", remove=True)
    engine.volumes.get(volume).remove()
    assert seen == b"1000\n"


async def test_an_image_is_pulled_once_from_a_registry(start, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "pytest_vf.notices")
    base = sandboxes.engine().images.get(sandboxes.BUSYBOX)
    holder = sandboxes.engine().containers.create(base.id, "true")
    layer = b"".join(holder.export())
    holder.remove()
    assert "bin/sh" in tarfile.open(fileobj=io.BytesIO(layer)).getnames()  # noqa: SIM115
    blobs = {}

    def stored(kind, data):
        blobs[digest := f"sha256:{hashlib.sha256(data).hexdigest()}"] = data
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}

    rootfs = {"type": "layers", "diff_ids": [stored("", layer)["digest"]]}
    config = {"architecture": base.attrs["Architecture"], "os": "linux", "rootfs": rootfs, "config": {}}
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": stored("container.image.v1+json", json.dumps(config).encode()),
        "layers": [stored("image.rootfs.diff.tar.gzip", gzip.compress(layer, 1))],
    }

    other = manifest | {
        "config": stored("container.image.v1+json", json.dumps(config | {"architecture": "s390x"}).encode())
    }
    entry = stored("distribution.manifest.v2+json", json.dumps(other).encode())
    listing = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.list.v2+json",
        "manifests": [entry | {"platform": {"os": "linux", "architecture": "s390x"}}],
    }

    async def registry(request):
        if "/foreign/manifests/" in request.path:
            found = other if entry["digest"] in request.path else listing
            return web.Response(body=json.dumps(found).encode(), content_type=found["mediaType"])
        if "/missing/" in request.path:
            return web.json_response({"errors": [{"code": "MANIFEST_UNKNOWN"}]}, status=404)
        if "/manifests/" in request.path:
            return web.Response(body=json.dumps(manifest).encode(), content_type=manifest["mediaType"])
        return web.Response(body=blobs.get(request.path.rpartition("/")[2], b"{}"))

    app = web.Application()
    app.router.add_get("/v2/{rest:.*}", registry)
    async with TestServer(app, host="127.0.0.1") as server:
        runtimes = await asyncio.gather(*(start(image=f"127.0.0.1:{server.port}/tiny:1") for _ in range(2)))
        with pytest.raises(vf.Fault, match="Cannot pull the image") as caught:
            await start(image=f"127.0.0.1:{server.port}/missing:1")
        with pytest.raises(vf.Fault, match="no matching manifest"):
            await asyncio.to_thread(images.pull, foreign := f"127.0.0.1:{server.port}/foreign")
        monkeypatch.setattr(images, "_COMMONEST_PLATFORM", "linux/s390x")
        assert (await asyncio.to_thread(images.pull, f"{foreign}:1")).platform.machine == "s390x"
        monkeypatch.undo()
        monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/s390x")
        assert (await asyncio.to_thread(images.pull, f"{foreign}:2")).platform.machine == "s390x"
    assert caught.value.fatal
    assert (await runtimes[0].run("echo pulled")).stdout == "pulled\n"
    assert caplog.text.count("/tiny:1") == 1


async def test_a_dockerfile_may_use_buildkit(start, tmp_path, monkeypatch):
    (tmp_path / "word").write_text(word := secrets.token_hex())
    (tmp_path / "Dockerfile").write_text(
        f"FROM {sandboxes.BUSYBOX}\nRUN --mount=type=bind,target=/from cp /from/word /word"
    )
    with monkeypatch.context() as without_the_command:
        without_the_command.setenv("PATH", str(tmp_path))
        with pytest.raises(vf.Fault, match="its buildx plugin"):
            images.build(tmp_path / "Dockerfile")
    monkeypatch.setenv("PATH", f"/usr/bin:{os.environ['PATH']}")  # the distribution's command has BuildKit
    assert await (await start(dockerfile=tmp_path / "Dockerfile")).read("/word") == word.encode()


SIDE_BY_SIDE = f"""
import asyncio
from pytest_vf_runtimes.docker import Docker, DockerSettings

async def main():
    runtimes = [Docker(DockerSettings(image="{sandboxes.BUSYBOX}")) for _ in range(12)]
    for runtime in runtimes:
        await runtime.prepare()
        await runtime.start()
    print(*[(await runtime.run("printf x")).stdout for runtime in runtimes], sep="")
    await asyncio.gather(*(runtime.stop() for runtime in runtimes))

asyncio.run(main())
"""


def test_an_engine_over_ssh_holds_more_containers_than_a_server_allows_sessions(project, monkeypatch):
    sandboxes.engine()
    server = shutil.which("sshd", path="/usr/sbin") or pytest.skip("needs openssh-server")
    os.makedirs("/run/sshd", exist_ok=True)  # noqa: PTH103
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key := project.path / "key"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={key}.pub",
        "StrictModes=no",
        "PidFile=none",
    ]
    settings += ["UsePAM=yes", f"SetEnv=DOCKER_HOST={os.environ.get('DOCKER_HOST', '')}"]
    daemon = project.start(command=[server, "-Def", os.devnull, "-h", key, *(f"-o{one}" for one in settings)])
    wait_until(lambda: "listening" in daemon.stdout.readline())
    project.write("known", f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    own = f"-F none -i {key} -oUserKnownHostsFile={project.path}/known"
    project.write("bin/ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} {own} "$@"').chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", f"ssh://127.0.0.1:{port}")
    assert project.run(command=[sys.executable, "-c", SIDE_BY_SIDE]).out == "x" * 12 + "\n"
    project.write("known", "")
    assert (
        "Host key verification failed"
        in project.run(command=[sys.executable, "-c", SIDE_BY_SIDE], code=1).out
    )
