import asyncio
import random
import re
import shutil
import sys
import tarfile
from contextlib import aclosing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_vf as vf
from pytest_vf_runtimes.host_process import HostProcess
from pytest_vf_runtimes.kubernetes.network import selects
from pytest_vf_runtimes.relay.command_client import READ_PROGRAM
from pytest_vf_runtimes.remote import RemoteRuntime, archives, retrying
from pytest_vf_runtimes.remote.dockerfiles import DEFAULT_PATH, last_stage
from pytest_vf_runtimes.remote.image_config import ImageConfig, split_name
from pytest_vf_runtimes.remote.ownership import Listed, labels_for
from pytest_vf_runtimes.remote.resuming import ResumableStreams
from pytest_vf_runtimes.remote.streams import SdkStreams


class Streams(SdkStreams):
    aclose = SdkStreams.close


@pytest.mark.parametrize("seed", range(4))
async def test_resumed_streams_are_exact_wherever_they_are_cut_and_whatever_comes_twice(seed):
    chance = random.Random(seed)
    dropping = random.Random(seed)  # apart, since the order of reads and writes varies
    pipes = dict.fromkeys(["stdin", "stdout"], asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, *READ_PROGRAM, **pipes)
    echo = "import os\nos.write(1, b'!')\nwhile data := os.read(0, 9999): os.write(1, data)"
    drops = []

    async def send(data):
        process.stdin.write(data * (chance.randint(1, 2) if streams.can_resume else 1))

    async def carry():
        while text := await process.stdout.read(chance.randint(1, 50_000)):
            if streams.can_resume and len(drops) < 8 and dropping.random() < 0.2:
                drops.append(text)
                await streams.resume(lambda: asyncio.sleep(0))
            else:
                streams.add_text(text.decode())

    async def read(size):
        received = b""
        while len(received) < size:
            received += (await streams.read())[1]
        return received

    streams = ResumableStreams(send)
    streams.end_with(carry())
    data = chance.randbytes(2 << 20)
    async with asyncio.timeout(60):
        await streams.write(ascii(echo).encode() + b"\n")
        assert await read(1) == b"!"
        await streams.write(data)
        assert (await read(len(data)) == data, len(drops)) == (True, 8)
        process.stdin.close()
        assert await process.wait() == 0
    await streams.close()


async def test_writes_go_together_in_order_and_a_failed_one_ends_the_streams():
    sent = []

    async def send(data):
        if data == b"last":
            raise OSError("cut")
        sent.append(data)

    async with aclosing(Streams(send)) as streams:
        for number in range(20):
            await streams.write(bytes([number]) * 65536)
        await asyncio.sleep(0.01)
        await streams.write(b"last")
        assert [await streams.read(), await streams.read()] == [("stderr", b"\nOSError: cut"), None]
        await streams.write(bytes(1 << 20))
    assert (len(sent), b"".join(sent)) == (3, b"".join(bytes([n]) * 65536 for n in range(20)))


async def test_streams_close_although_the_sdk_swallows_a_cancellation():
    async def send(data):
        sending.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()

    sending, streams = asyncio.Event(), Streams(send)
    await streams.write(b"last")
    await sending.wait()
    await asyncio.wait_for(streams.close(), 30)
    assert await streams.read() is None


@pytest.mark.parametrize(
    ("text", "user", "entrypoint"),
    [
        ("FROM a\n", None, []),
        ('\ufeffFROM a\r\nuser bo:7 \r\nENTRYPOINT ["x", \\\r\n  "y"]\r\n', "bo:7", ["x", "y"]),
        ("FROM a\n# USER no\nRUN echo \\\n  USER no\nENTRYPOINT x y", None, ["/bin/sh", "-c", "x y"]),
        ("FROM a AS one\nUSER bo\nFROM b\n", None, []),
        ("FROM --platform=x a as One\nUSER bo\nFROM b AS two\nUSER cy\nFROM one\n", "bo", []),
        ("FROM a\nUSER bo\nRUN python3 <<'END'\nfrom os import path\nuser = 1\nEND\n", "bo", []),
    ],
)
def test_a_dockerfiles_user_and_entrypoint(tmp_path, text, user, entrypoint):
    (tmp_path / "Dockerfile").write_bytes(text.encode())
    config = last_stage((tmp_path / "Dockerfile").read_text("utf-8-sig")).config(ImageConfig())
    assert (config.user, config.entrypoint) == (user, entrypoint)


@pytest.mark.parametrize(
    ("lines", "env", "workdir"),
    [
        ("", {}, "/base"),
        ("WORKDIR /root", {}, "/root"),
        ("WORKDIR a/\nWORKDIR ../$OLD", {}, "/base/old"),
        ("ENV PATH=/x:$PATH", {"PATH": f"/x:{DEFAULT_PATH}"}, "/base"),
        ("ENV OLD=new A=$OLD\nENV B=${OLD}er", {"OLD": "new", "A": "old", "B": "newer"}, "/base"),
        ("env A two  words=$OLD", {"A": "two  words=old"}, "/base"),
        (
            r"""ENV A="x \"$OLD\" \n" B='$OLD' C=\$OLD\ y D=""",
            {"A": r'x "old" \n', "B": "$OLD", "C": "$OLD y", "D": ""},
            "/base",
        ),
        ("ENV A=${NO:-${OLD}} B=${OLD:+:$OLD} C=${NO:+x}$NO", {"A": "old", "B": ":old", "C": ""}, "/base"),
        ("ENV A=1 \\\n  # note\n\n  B=2", {"A": "1", "B": "2"}, "/base"),
        (
            "ENV A=$TOP\nARG TOP\nARG OLD=arg DIR=/d\nENV B=$TOP$OLD\nWORKDIR $DIR",
            {"A": "", "B": "topold"},
            "/d",
        ),
    ],
)
def test_a_dockerfiles_variables_and_folder(lines, env, workdir):
    stage = last_stage(f"ARG TOP=top\nFROM image:${{TOP}}\n{lines}\n")
    config = stage.config(ImageConfig(env={"OLD": "old"}, workdir="/base"))
    assert (stage.base, config.workdir) == ("image:top", workdir)
    assert config.env == {"PATH": DEFAULT_PATH, "OLD": "old"} | env


@given(st.text(st.characters(exclude_categories=["C", "Zl", "Zp"])))
def test_any_quoted_value_of_a_variable_is_read_back(value):
    quoted = re.sub(r'["$\\]', r"\\\g<0>", value)
    assert last_stage(f'FROM a\nENV A="{quoted}" B=1').config(ImageConfig()).env["A"] == value


@pytest.mark.parametrize(
    ("image", "parts"),
    [
        ("python", ("docker.io", "library/python", "latest")),
        ("python:3.12", ("docker.io", "library/python", "3.12")),
        ("index.docker.io/me/app:1", ("docker.io", "me/app", "1")),
        ("me/app:1@sha256:ab", ("docker.io", "me/app", "sha256:ab")),
        ("localhost/app", ("localhost", "app", "latest")),
        ("example.com:5000/a/b:c", ("example.com:5000", "a/b", "c")),
    ],
)
def test_an_images_name(image, parts):
    assert split_name(image) == parts


@pytest.mark.parametrize(
    ("term", "holds"),
    [
        ({"key": "a", "operator": "In", "values": ["1"]}, True),
        ({"key": "b", "operator": "In", "values": ["1"]}, False),
        ({"key": "a", "operator": "NotIn", "values": ["1"]}, False),
        ({"key": "b", "operator": "NotIn", "values": ["1"]}, True),
        ({"key": "a", "operator": "Exists"}, True),
        ({"key": "a", "operator": "DoesNotExist"}, False),
        ({"key": "b", "operator": "DoesNotExist"}, True),
    ],
)
def test_label_selectors(term, holds):
    assert selects({"matchExpressions": [term]}, {"a": "1"}) == holds
    assert not selects({"matchExpressions": [term], "matchLabels": {"a": "2"}}, {"a": "1"})


@given(st.text())
def test_any_runs_name_makes_a_label_and_its_runner_is_alive(name):
    labels = labels_for(name)
    assert all(
        re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value, re.ASCII) for value in labels.values()
    )
    assert (Listed("id", labels).is_ours, Listed("id", labels).is_left_over) == (True, False)


def test_an_archive_keeps_links_and_is_made_again_only_after_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "user_cache_path", lambda _: tmp_path / "cache")
    (program := tmp_path / "agent").mkdir(mode=0o700)
    (program / "run").touch(mode=0o700)
    (program / "link").symlink_to("run")
    with tarfile.open(first := archives.archive_of((program,))) as tar:
        assert {m.name: (m.mode, m.linkname) for m in tar} == {
            "0/agent": (0o755, ""),
            "0/agent/link": (0o755, "run"),
            "0/agent/run": (0o755, ""),
        }
    assert archives.archive_of((program,)) == first
    (program / "run").write_text("new")
    assert archives.archive_of((program,)) != first


async def test_a_quota_that_never_lifts_is_given_up(monkeypatch):
    monkeypatch.setattr(retrying, "FIRST_PAUSE", 0.01)
    tries = []

    async def refused():
        tries.append(1)
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        await retrying.retry_while_busy(refused, lambda error: True, "test", 0.2)
    assert len(tries) > 1


class OnThisMachine(RemoteRuntime):
    """A platform whose sandbox is a process of the host, with the variables of `env`."""

    platform_name = "Here"
    starts = 0

    async def build(self, archive):
        return None

    async def create(self, built, labels):
        self.starts += 1
        return "box"

    async def attach(self, sandbox_id, argv):
        process = HostProcess(argv, "/", self.sandbox.env, "vf-test")
        self.resources.push_async_callback(process.close)
        self.resources.push_async_callback(process.close_stdin)
        return process

    async def remove(self, sandbox_id):
        return None

    async def listed(self):
        return []

    def remedy(self, error):
        return "retry"

    def _count_for_cleanup(self, made):
        return None


@pytest.mark.parametrize(
    ("python", "user", "reason", "starts"),
    [
        (None, None, "It has no python3", 1),
        (f'exec {sys.executable} "$@"', "no-such-user", "has no user no-such-user", 1),
        ("echo 'the registry has no user of that name' >&2", None, "the registry has no user", 3),
    ],
)
async def test_only_an_unfit_image_stops_the_run_at_once(tmp_path, monkeypatch, python, user, reason, starts):
    monkeypatch.setattr(retrying, "FIRST_PAUSE", 0)
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    if python:
        (tmp_path / "python3").write_text(f"#!/bin/sh\n{python}\n")
        (tmp_path / "python3").chmod(0o755)
    runtime = OnThisMachine(OnThisMachine.Settings(user=user, env={"PATH": str(tmp_path)}))
    runtime.scratch = str(tmp_path / "scratch")
    with pytest.raises(vf.Fault, match=reason) as caught:
        await runtime.start()
    await runtime.stop()
    assert (runtime.starts, caught.value.fatal) == (starts, starts == 1)
