"""`vf history`, on runs that `vf.evaluate` has stored."""

import json
import shutil
import time
from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf.cli import main
from pytest_vf.stats.histories import CaseHistory, Result
from support.browser import opened
from support.project import REPO, blocks


class Case(vf.Task):
    marks: str

    @vf.reward
    def correct(self, episode):
        mark = self.marks[episode.rollout]
        if mark == "E":
            raise RuntimeError("the grader is down")
        return mark == "."


class Sums(vf.Taskset):
    __test__ = False
    cases: dict[str, str] = {}

    def load(self):
        return [Case(id=name, prompt="?", marks=marks) for name, marks in self.cases.items()]


async def agent(prompt):
    return prompt


def store(day, cases, **config):
    """Play a run in which each case has a mark for each rollout, and date it to this day and its commit."""
    rollouts = len(next(iter(cases.values())))
    config = {"model": "openai:gpt-4o", "base_url": "http://127.0.0.1:1", "rollouts": rollouts} | config
    path = vf.evaluate(Sums(cases=cases), agent=agent, **config).path
    git = {"commit": f"c{day:07}ffff", "dirty": False}
    edit(path, started=f"2026-03-{day:02}T09:00:00+00:00", git=git)
    return path


def edit(path, **fields):
    file = path / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


@pytest.fixture
def history(tmp_path, monkeypatch, capsys):
    def printed(*words, code=0):
        capsys.readouterr()
        assert main(["history", *map(str, words)]) == code
        return "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield printed
    time.tzset()


def row(text, case):
    [line] = [line for line in text.splitlines() if line.startswith(f"{case} ")]
    return " ".join(line.split()[1:])


def test_the_docs_table_comes_from_runs_in_the_order_of_their_starts(history):
    for day in (3, 1, 6, 2, 5, 4):
        store(day, {"steady": ".", "broken": "...FEF"[day - 1], "flaky": ".F.F.."[day - 1]})
    _, *shown = blocks("docs/how-to/history.md", "console")[0].splitlines()
    assert history().splitlines()[: len(shown)] == shown
    latest = history("--last=2")
    assert "the last 2 of 6 runs" in latest
    assert row(latest, "broken") == "1 of 1 0 1 c0000006 or before c0000006 or before EF"
    assert "c0000005  error" in history("bro")
    assert "Did you mean 'flaky'?" in history("flakey", code=4)


@pytest.mark.parametrize(
    ("marks", "failed", "counted", "flips", "since"),
    [
        ("....", 0, 4, 0, None),
        ("EE", 0, 0, 0, None),
        (".FEF", 2, 3, 1, 1),
        ("F.FF", 3, 4, 2, 2),
        ("FFE.", 2, 3, 1, None),
        (".ff", 2, 3, 3, 1),
        # "p" is a pass from the cache, and "x" such a failure.
        (".ppFxx", 1, 2, 1, 3),
        ("pEpx", 1, 2, 1, 3),
        (".Fp", 1, 3, 2, None),
    ],
)
def test_only_new_scores_count(marks, failed, counted, flips, since):
    kinds = {
        ".": Result("passed", 1, 1, 1, 0, False),
        "p": Result("passed", 1, 1, 1, 0, True),
        "F": Result("failed", 0, 0, 1, 0, False),
        "x": Result("failed", 0, 0, 1, 0, True),
        "f": Result("mixed", 0.5, 1, 2, 0, False),
        "E": Result("error", None, 0, 0, 1, False),
    }
    case = CaseHistory("a", dict(enumerate(map(kinds.get, marks))))
    assert (len(case.failures), len(case.counted)) == (failed, counted)
    assert (case.flips, case.failing_since) == (flips, since)


def test_no_episode_counts_twice(history):
    first = store(1, {"a": "..", "b": ".E"})
    shutil.copytree(first, "vf-runs/from-ci/17/run")
    store(2, {"a": "..", "b": ".E"}, rescore=first)
    store(2, {"a": "..", "b": ".."}, validate=True)
    store(2, {"a": "FF"}, model="openai:other")
    shards = [store(3, {"a": ".F"}), store(3, {"b": ".."})]
    ids = [json.loads((shard / "config.json").read_text())["id"] for shard in shards]
    edit(store(3, {"a": ".F"}), merged_from=ids[:1])
    edit(store(3, {"a": ".F", "b": ".."}), merged_from=ids, git={"commit": "d" * 40, "dirty": True})
    ours, others = history().split("openai:other")
    assert row(ours, "a") == "1 of 2 2 0 dddddddd+ dddddddd+ .f"
    assert row(ours, "b") == "0 of 2 0 1 - - .."
    assert row(others, "a").startswith("1 of 1")
    assert "4 runs whose episodes a copy or a merged run holds" in others


def test_an_unfinished_run_counts_and_a_damaged_one_is_named(history):
    assert "There is no run" in history(code=4)
    (store(1, {"a": "F", "b": "."}) / "summary.json").unlink()
    store(2, {"b": "F"})
    damaged = [store(3, {"a": "."}) for _ in range(3)]
    (damaged[0] / "summary.json").write_text("{")
    edit(damaged[1], started=None)
    (damaged[2] / "summary.json").unlink()
    edit(damaged[2], cells=[])
    text = history()
    assert row(text, "a").endswith("F_")
    assert all(f"{path.name}, which cannot be read" in text for path in damaged)


def test_runs_of_the_first_format_have_a_history(history):
    shutil.copytree(REPO / "tests/stored/format_1/run", "old/again")
    text = history("--runs", REPO / "tests/stored", "--runs=old")
    assert text.count(": 1 run, ") == 2
    assert "cannot be read" not in text


@pytest.mark.heavy
def test_the_page_fits_a_phone_keeps_names_as_text_and_makes_no_request(history):
    name = '<img src="x">' + "long" * 30
    for day, mark in enumerate(".FE.", 1):
        store(day, {name: mark, "steady": "."}, **({"tasks": 1} if day == 4 else {}))
    history("--out=history.html")
    with opened(Path("history.html").resolve(), viewport={"width": 390, "height": 800}) as (page, oddities):
        squares = page.locator(".history-row", has_text=name).locator("i")
        states = [square.get_attribute("class") for square in squares.all()]
        assert states[:3] == ["is-passed", "is-failed", "is-error"]
        assert page.locator("svg[aria-label=Mean] polyline").get_attribute("points") == "0.5,0.0 1.5,100.0"
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert oddities == []
