"""A user's folder, and real pytest runs in it."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from support import forking

REPO = Path(__file__).parents[2]
DATA = Path(os.environ.get("VF_DATA_DIR", "unset")).resolve()

SUMS = """
import pytest
import pytest_vf as vf

class Echo(vf.Task):
    @vf.reward
    def correct(self, trace):
        return trace.last_reply == self.prompt
{task}
class Echoes(vf.Taskset):
    size: int = {size}
{taskset}
    def load(self):
        return [Echo(id=f"t{{n}}", prompt=str(n)) for n in range(self.size)]
"""


@dataclass
class Run:
    code: int
    out: str
    folder: Path | None

    @property
    def episodes(self):
        return [json.loads(line) for line in (self.folder / "episodes.jsonl").read_text().splitlines()]

    @property
    def by_task(self):
        return {episode["task"]["id"]: episode for episode in self.episodes}

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def cell(self):
        [cell] = self.summary["cells"]
        return cell

    @property
    def gate(self):
        [gate] = self.summary["gates"]
        return gate

    @property
    def gates(self):
        return {gate["kind"]: gate for gate in self.summary["gates"]}

    @property
    def verdict(self):
        """The line that sums the run up."""
        [line] = re.findall(r"^(?:PASS|FAIL|WARNING: INCONCLUSIVE)  .*", self.out, re.MULTILINE)
        return line

    @property
    def confirming(self):
        """By task, the rollouts that were played to confirm."""
        found = {}
        for episode in (episode for episode in self.episodes if episode["confirming"]):
            found.setdefault(episode["task"]["id"], []).append(episode["rollout"])
        return found

    def command(self, after):
        """The arguments of the pytest command that the output offers after these words."""
        return shlex.split(self.out.partition(after)[2].strip().splitlines()[0])[1:]

    @property
    def ids(self):
        """What --collect-only -q listed, without the files."""
        return [line.partition("::")[2] for line in self.out.splitlines() if "::" in line]


class Project:
    def __init__(self, path):
        self.path = path
        self._started = []
        self._seen = set()
        self.may_fork = True
        """A test that looks at what a run imports sets this to False."""

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def write_rows(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def echoes(self, size=4, task="", taskset="", name="taskset.py"):
        """Tasks t0, t1, ... that a model solves by repeating the prompt, which is the task's number."""
        task, taskset = (
            "\n".join(f"    {line}" for line in dedent(text).splitlines()) for text in (task, taskset)
        )
        return self.write(name, SUMS.format(size=size, task=task, taskset=taskset))

    def answers(self, name, right, size):
        """A recording for `echoes` that solves the tasks whose numbers are in `right`."""
        rows = [{"task": f"t{n}", "replies": [str(n) if n in right else "no"]} for n in range(size)]
        self.write_rows(f"{name}.jsonl", rows)
        return f"--vf-model=replay:{name}.jsonl"

    def start(self, *args, command=None, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "stdin": subprocess.DEVNULL,
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        } | options
        command = command or [sys.executable, "-m", "pytest", *map(str, args)]
        process = subprocess.Popen(command, cwd=self.path, text=True, start_new_session=True, **options)
        self._started.append(process)
        return process

    def finish(self, process, timeout=240):
        out, _ = process.communicate(timeout=timeout)
        return self._ended(process.returncode, out)

    def _ended(self, code, out):
        print(out)
        folders = self.note_runs()
        return Run(code, out, folders.pop() if folders else None)

    def _forks(self, options):
        return self.may_fork and not options and forking.is_possible()

    def note_runs(self):
        """The run folders that are new since the last look."""
        folders = {file.parent for file in self.path.rglob("episodes.jsonl")} - self._seen
        self._seen |= folders
        return folders

    def run(self, *args, code=0, **options):
        # Python would take a file that was edited within a second, and kept its size, for unchanged.
        for compiled in (*self.path.glob("__pycache__/*.pyc"), *self.path.glob("*/__pycache__/*.pyc")):
            compiled.unlink(missing_ok=True)
        if self._forks(options):
            done = forking.run("pytest", [*map(str, args)], self.path, timeout=240, merge_output=True)
            run = self._ended(done.returncode, done.stdout)
        else:
            run = self.finish(self.start(*args, **options))
        assert code is None or run.code == code
        return run

    def vf(self, *args, code=0, **options):
        """What the `vf` command prints."""
        if self._forks(options):
            done = forking.run("pytest_vf", [*map(str, args)], self.path, timeout=240, merge_output=False)
        else:
            command = [sys.executable, "-m", "pytest_vf", *map(str, args)]
            options = options if "input" in options else {"stdin": subprocess.DEVNULL, **options}
            done = subprocess.run(
                command, cwd=self.path, capture_output=True, text=True, timeout=240, **options
            )
        print(done.stdout, done.stderr)
        assert done.returncode == code
        return done.stderr if code == 4 else done.stdout

    def git(self, *words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        done = subprocess.run(["git", *identity, *words], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def commit(self):
        self.git("add", ".")
        self.git("commit", "--message=A change")

    def edit(self, name, old, new):
        path = self.path / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    def collect(self, *args, code=0):
        return self.run("--collect-only", "-q", *args, code=code)

    def end_processes(self):
        for process in self._started:
            process.kill()
            process.wait()


def blocks(page, language):
    """The code examples of a page of the docs."""
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / page).read_text(), re.DOTALL | re.MULTILINE)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result
