"""The parts of the benchmark `swebench` that need no package of that name: rows, history, patches, export."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest_vf_benchmarks.swebench.repository import NoPatch, prepare, take_patch
from pytest_vf_benchmarks.swebench.taskset import NEW_COLUMNS, checked

import pytest_vf as vf
from pytest_vf_runtimes.subprocess import Subprocess
from support.swebench_instances import REPOSITORY, row

COMMIT = "git -c user.name=a -c user.email=a@localhost commit -q"


@pytest.fixture
async def runtime(tmp_path):
    """A prepared repository. `tmp_path / "fresh"` has it as the image did."""

    async def no_programs(platform):
        return []

    async with Subprocess(vf.Sandbox()).running(no_programs) as started:
        await output(started, REPOSITORY)
        shutil.copytree(started.workdir, tmp_path / "fresh")
        await prepare(started, "base")
        yield started


async def output(runtime, command):
    result = await runtime.run(["sh", "-ec", command])
    assert result.exit_code == 0, result.stderr
    return result.stdout


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(folder): (path.read_bytes(), path.lstat().st_mode) for path in paths}


def apply(patch, folder):
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True)


async def test_later_history_is_gone_and_earlier_history_stays(runtime, tmp_path):
    for folder in (".git", f"{runtime.scratch}/swebench"):
        everything = f"git --git-dir={folder} cat-file --batch-all-objects --batch; grep -r '' {folder}"
        assert "THE-FIX" not in await output(runtime, everything)
    assert (await output(runtime, "git log --all --format=%s")).split() == ["Setup", "base", "first"]
    assert (await output(runtime, "git tag; git fsck --no-dangling")).split() == ["base", "v1"]
    assert await output(runtime, "git status --short") == "?? notes.txt\n"
    assert files_in(runtime.workdir) == files_in(tmp_path / "fresh")


@pytest.mark.parametrize(
    "work",
    [
        "echo more >> calc.py; mkdir a; echo new > 'a/é b.py'; rm tox.ini; touch empty",
        "echo more | tee -a notes.txt >> tracked.log",
        "head -c 999 /bin/sh > blob; chmod +x calc.py; ln -s calc.py link",
        r"printf 'caf\351\n' >> calc.py; echo 'diff --git a b' > z; rm tox.ini; ln -s z tox.ini",
        r"printf 'three\r\n' >> run.bat; printf 'a\r\nb' > new.txt",
        f"git checkout -qb mine; git mv calc.py sums.py; {COMMIT} -m one; echo more >> sums.py",
        "echo more >> calc.py; rm -rf .git",
        "echo more >> calc.py; chmod -R u+w .git; for f in $(find .git -type f); do echo x > $f; done",
        "echo more >> calc.py; git config diff.noprefix true; git config --global core.autocrlf true",
        "rm .gitignore",
        "echo more >> calc.py; git init -q inner",
    ],
)
async def test_the_patch_makes_the_images_files_into_the_agents(runtime, tmp_path, work):
    await output(runtime, work)
    apply(await take_patch(runtime), tmp_path / "fresh")
    assert files_in(tmp_path / "fresh") == files_in(runtime.workdir)


@pytest.mark.parametrize("work", ["true", "echo x | tee build/lib > new.log", f"git add -A; {COMMIT} -m all"])
async def test_the_images_own_files_and_ignored_ones_are_in_no_patch(runtime, work):
    await output(runtime, work)
    assert await take_patch(runtime) == ""


async def test_only_the_files_in_another_encoding_become_unreadable(runtime):
    await output(runtime, r"printf 'caf\351\n' >> calc.py; echo readable > z")
    patch = await take_patch(runtime)
    assert (patch.count("GIT binary patch"), "+readable" in patch) == (1, True)


async def test_a_missing_commit_is_the_tasks_fault_and_a_wrecked_sandbox_the_agents(runtime):
    with pytest.raises(vf.Fault, match="Cannot prepare"):
        await prepare(runtime, "0" * 40)
    await output(runtime, f"rm -rf {runtime.scratch}/swebench")
    with pytest.raises(NoPatch):
        await take_patch(runtime)


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({name: value for name, value in row("a").items() if name not in NEW_COLUMNS}, "before swebench 5"),
        (row("a", eval_script=""), "eval_script"),
        (row("a", eval_type="other"), "eval_type"),
        (row("a", FAIL_TO_PASS="test_add"), "FAIL_TO_PASS"),
    ],
)
def test_a_row_that_cannot_be_graded_is_refused(columns, complaint):
    with pytest.raises(vf.DataError, match=f"line 1.*{complaint}"):
        checked("line 1", columns)


TASKSET = """
from pathlib import Path
import pytest_vf as vf
from pytest_vf.records.predictions import keep_patch

class Instance(vf.Task):
    @vf.reward
    def resolved(self, episode):
        keep_patch(episode, Path(self.id + ".diff").read_bytes().decode())
        return True

class Patches(vf.Taskset):
    def load(self):
        return [Instance(id=name, prompt="?") for name in {names}]
"""


@pytest.mark.heavy
def test_predictions_are_exact_or_left_out(project, model, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-token-of-the-users")
    exact = {"empty": "", "url": "+db://me:a-long-password@host\r\n+é\u2028", "long": "+line\n" * 2_000_000}
    others = {"secret": "+a-token-of-the-users\n", "huge": random.Random(0).randbytes(8 << 20).hex()}
    for name, patch in (exact | others).items():
        (project.path / f"{name}.diff").write_bytes(patch.encode())
    project.write("taskset.py", TASKSET.format(names=[*exact, *others, "error"]))
    run = project.run(*model.flags, "--vf-rollouts=2", code=None)
    assert "--rollout" in project.vf("export", "--as=predictions", code=4)

    export = project.run(
        command=[
            sys.executable,
            "-m",
            "pytest_vf",
            "export",
            "--as=predictions",
            "--rollout=1",
            "--out=p.jsonl",
        ]
    )
    rows = [json.loads(line) for line in (project.path / "p.jsonl").read_text().splitlines()]
    is_exact = {one["instance_id"]: one["model_patch"] for one in rows} == exact
    assert (is_exact, len(rows)) == (True, 3)
    assert sorted(re.findall(r"Left out (\w+)", export.out)) == ["error", "huge", "secret"]
    assert (run.folder / run.by_task["secret"]["files"]["patch.zlib.b64"]).read_bytes() == b""
