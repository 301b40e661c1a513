import os
import random
import subprocess

import pytest

import pytest_vf as vf
from pytest_vf.episode import patches, work_diff
from pytest_vf.episode.work_diff import keep_diff, start_diff
from pytest_vf.threads import in_thread
from support.episodes import attached, play
from support.sandboxes import BUSYBOX, PYTHON, engine


class Working(vf.Task):
    prompt: str = "ok"
    before: str = ""
    work: str = ""
    breaks: bool = False

    async def setup(self, runtime):
        await runtime.run(self.before)

    async def run(self, agent, runtime):
        await agent.run(self)
        await runtime.run(self.work)
        if self.breaks:
            raise ValueError("broken")

    @vf.reward
    async def graded(self, runtime):
        listing = await runtime.run(f"find . {runtime.scratch} | sort; echo graded > by-the-grader")
        return vf.Score(1, listing.stdout.replace(runtime.scratch, ""))


async def diff_of(model, runtime="subprocess", settings=None, **fields):
    episode = await play(Working(**fields), model, runtime=runtime, diff=True, **(settings or {}))
    return episode, attached(episode)["diff.patch"].decode()


async def test_a_diff_is_taken_on_request_before_grading_and_leaves_nothing(model):
    fields = {"before": "seq 3 > a; echo same > b", "work": "echo 4 >> a"}
    episode, patch = await diff_of(model, **fields)
    assert (
        patch.split("\n", 1)[1] == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,3 +1,4 @@\n 1\n 2\n 3\n+4\n"
    )
    without = await play(Working(**fields), model)
    assert without.files == {}
    assert without.rewards == episode.rewards
    assert work_diff._starts == {}


async def test_an_error_keeps_its_diff(model):
    episode, patch = await diff_of(model, work="echo new > a", breaks=True)
    assert episode.status == "error"
    assert "+new\n" in patch


async def test_what_a_patch_cannot_show_is_named(model):
    before = "seq 300000 > large; cp large same; printf 'a\\0' > gone; mkdir .git"
    work = "echo 1 >> large; rm gone; printf '\\0' > 'new\nline'; echo x > .git/hook"
    _, patch = await diff_of(model, before=before, work=work)
    *lines, last = patch.splitlines()[1:]
    assert lines == [
        "# Changed, and not shown:",
        "#   deleted gone (binary, 2 bytes)",
        "#   changed large (over 1 MiB, 1,988,897 bytes)",
        "#   added new\\nline (binary, 1 byte)",
        "# Written, and not compared:",
    ]
    assert last.endswith("/.git/hook")


async def test_a_key_of_several_lines_is_hidden(model, monkeypatch):
    monkeypatch.setenv("SIGNING_KEY", "first-line-of-it\nsecond-line-of-it")
    _, patch = await diff_of(model, work="printf 'first-line-of-it\nsecond-line-of-it\n' > key")
    assert patch.endswith("@@\n+[redacted]\n")


async def test_a_diff_that_cannot_be_taken_leaves_the_score(model, monkeypatch):
    monkeypatch.setattr(work_diff, "_MOST_BYTES", 1000)
    episode, patch = await diff_of(model, work="seq 100000 > a; cp a b")
    assert episode.reward == 1
    assert "No diff could be taken" in patch
    assert "hold over" in patch
    assert patch.endswith("/b\n")


async def test_a_task_that_grades_in_run_takes_its_own_diffs(model):
    class Steps(Working):
        async def run(self, agent, runtime, episode):
            await agent.run(self)
            for step in ("one", "two"):
                await start_diff(runtime)
                await runtime.write(step, "work\n")
                await keep_diff(episode, runtime, f"{step}.patch")
                await runtime.write("verdict", step)

    found = attached(await play(Steps(), model, diff=True))
    assert {name: patch.count(b"diff --git") for name, patch in found.items()} == {
        "one.patch": 1,
        "two.patch": 1,
    }


def random_tree(rng, top):
    names = ["a", "b c", "d/e", "d/é", 'q"', "back\\n", "new\nline", "-x", os.fsdecode(b"\xff"), "l" * 120]
    lines = [b"a\n", b"b\n", b"c\r\n", b"\n", b"-- a\n", b"\xff\n", b"\x0c", b"end"]
    for name in rng.sample(names, 8):
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if rng.random() < 0.2:
            path.symlink_to(rng.choice(["/etc/passwd", "nowhere"]))
        else:
            path.write_bytes(b"".join(rng.choices(lines, k=rng.choice([0, 1, 30]))))
            path.chmod(rng.choice([0o644, 0o755]))
    (top / "hard").write_text(str(rng.random()))
    os.link(top / "hard", top / "harder")


def tree(top):
    files = (path for path in top.rglob("*") if path.is_symlink() or path.is_file())
    return {
        path.relative_to(top): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in files
    }


@pytest.mark.parametrize("seed", range(8))
async def test_git_applies_the_patch(model, tmp_path, monkeypatch, seed):
    if seed == 0:
        monkeypatch.setattr(patches, "_SECONDS_TO_MATCH", -1)
    rng = random.Random(seed)
    old, new = tmp_path / "old", tmp_path / "new"
    random_tree(rng, old)
    random_tree(rng, new)
    task = Working(before=f"cp -a {old}/. .", work=f"find . -mindepth 1 -delete; cp -a {new}/. .")
    patch = attached(await play(task, model, diff=True))["diff.patch"]
    await in_thread(subprocess.run, ["git", "apply", "--whitespace=nowarn"], input=patch, cwd=old, check=True)
    assert tree(old) == tree(new)


@pytest.mark.heavy
@pytest.mark.parametrize(("image", "workdir"), [(BUSYBOX, "/work"), (PYTHON, "/")])
async def test_a_diff_in_a_container(model, image, workdir):
    engine()

    class Quiet(Working):
        @vf.reward
        async def graded(self, runtime):
            return 1

    settings = {"runtimes": {"docker": {"image": image, "workdir": workdir}}}
    task = Quiet(before="echo 1 > a", work="echo 2 > a; ln -s a b; seq 300000 > c; echo x > /usr/outside")
    patch = attached(await play(task, model, runtime="docker", diff=True, **settings))["diff.patch"].decode()
    assert "-1\n+2\n" in patch
    assert "new file mode 120000" in patch
    assert "added c (over 1 MiB" in patch
    assert patch.count("diff --git") == 2
    assert ("needs GNU find" if image == BUSYBOX else "not compared:\n#   /usr/outside\ndiff") in patch
