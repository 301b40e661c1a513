"""Joins shards into the run that they are parts of. `run/sharding.py` says what each has stored for that."""

import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.config.shard import Shard
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import Baseline, baseline_text
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder, to_line
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.messages import Json
from pytest_vf.records.run_calls import RUN_CALLS, read_run_calls, summed_up
from pytest_vf.records.summary import CellSummary, Summary
from pytest_vf.records.syncing import Syncer
from pytest_vf.report.examples import add_examples
from pytest_vf.run.parts import Part, refuse_if_different
from pytest_vf.run.writer import read_files, write_files
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import gated_cells
from pytest_vf.verdict.decide import decide


def merge(folders: Sequence[RunFolder], out: Path, ignored: Collection[str] = ()) -> Summary:
    """Write the shards as one run, and judge it. `ignored` has patterns for the files that may differ."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is not empty. Give --out a new folder.")
    parts = sorted(map(Part, folders), key=lambda part: part.shard)
    first, *others = parts
    for earlier, part in pairwise(parts):
        if earlier.shard == part.shard:
            raise ConfigError(f"{earlier.folder.path} and {part.folder.path} are both shard {part.shard}.")
    for part in others:
        refuse_if_different(first, part, ignored)

    cells, unfinished = _summed_up(parts)
    ledger = _ledger_of(parts, unfinished)
    own_calls = [record for part in parts for record in read_run_calls(part.folder.path)]
    ledger.run_calls = summed_up([trace for record in own_calls for trace in record.traces])
    baselines = first.record.baselines
    summary = decide(cells, ledger, baselines)
    gated = gated_cells(cells, ledger, baselines)
    with closing(RunFolder.create(out, out, _description(parts))) as folder:
        syncer = Syncer(out.parent)
        for part in parts:
            _copy_records(part.folder, folder, syncer)
        syncer.add(folder.episodes_file)
        syncer.finish()
        if own_calls:
            write_whole(out / RUN_CALLS, (f"{to_line(record)}\n".encode() for record in own_calls))
        add_examples(summary, gated, folder, lambda one: Path(one.rules.baseline or "").expanduser())
        if olds := [one.old for one in gated if one.old]:
            folder.write_baseline(baseline_text(Baseline(cells=olds)))
        folder.write_summary(summary)
    return summary


def _summed_up(parts: Sequence[Part]) -> tuple[list[CellSummary], list[Part]]:
    """Sum up each cell from all its episodes, and find the parts that did not finish."""
    tallies = {place: Tally.of(cell) for place, cell in parts[0].cells.items()}
    skipped = {place: Counter[str]() for place in tallies}
    unfinished = []
    for part in parts:
        seen = set()
        for episode in part.folder.episodes(with_confirming=True):
            key = (episode.cell, episode.task.id, episode.rollout)
            _refuse_if_foreign(part, episode, is_repeated=key in seen and not episode.confirming)
            if not episode.confirming:
                seen.add(key)
            tallies[episode.cell].add(episode)
        for _, replaced in part.folder.attempts():
            _refuse_if_foreign(part, replaced)
            tallies[replaced.cell].add_attempt(replaced)
        summary = part.summary
        for cell in summary.cells if summary else ():
            skipped[cell.cell].update(cell.skipped)
        # The count shows a file that was cut short on its way here.
        if not summary or summary.ledger.problems or len(seen) != sum(c.episodes for c in summary.cells):
            unfinished.append(part)
    cells = [tally.summary() for tally in tallies.values()]
    for cell in cells:
        cell.skipped = dict(sorted(skipped[cell.cell].items()))
    return cells, unfinished


def _refuse_if_foreign(part: Part, episode: Episode, is_repeated: bool = False) -> None:
    if (
        is_repeated
        or episode.cell not in part.cells
        or not part.shard.holds(episode.taskset, episode.task.id)
    ):
        raise DataError(
            f"{part.folder.path} holds an episode of {episode.task.id!r} twice, or one that is not of "
            f"shard {part.shard}. Were two shards copied into one folder?"
        )


def _ledger_of(parts: Sequence[Part], unfinished: Sequence[Part]) -> Ledger:
    ledger = parts[0].ledger()
    total = parts[0].shard.total
    given = {part.shard.number for part in parts}
    if absent := [str(Shard(number, total)) for number in range(1, total + 1) if number not in given]:
        ledger.unfinished_shards.append(f"It lacks {count(len(absent), 'shard')}: {named(absent)}.")
    for part in unfinished:
        ledger.unfinished_shards.append(f"Shard {part.shard} did not finish.")
        if part.summary:
            ledger.problems += [f"Shard {part.shard}: {text}" for text in part.summary.ledger.problems]
    for taskset in dict.fromkeys(entry.taskset for entry in ledger.cells if entry.uncomputed_aggregates):
        ledger.excused.append(f"the aggregates of {taskset}, which pytest --vf-resume on this run computes")
    return ledger


def _description(parts: Sequence[Part]) -> Json:
    """Make the `config.json` that the run would have had in one piece."""
    first = parts[0]
    config = first.config
    has_tests = any(place.is_eval_test for place in first.cells)
    return config | {
        "id": secrets.token_hex(16),
        "merged_from": [part.config["id"] for part in parts],
        "started": min(part.config["started"] for part in parts),
        "project": config["project"] if has_tests else None,
        "given": {key: value for key, value in config["given"].items() if key not in ("shard", "out")},
        "config": config["config"] | {"shard": None, "out": None},
        "cells": [cell.model_dump() for cell in first.cells.values()],
    }


def _copy_records(source: RunFolder, target: RunFolder, syncer: Syncer) -> None:
    """Copy a shard's episodes and attempts, with their files."""
    attempts = list(source.attempts())
    for line, episode in source.lines():
        write_files(read_files(episode, source.path), target.path, syncer)
        target.append(line)
    for _, replaced in attempts:
        write_files(read_files(replaced, source.path), target.path, syncer)
    target.add_attempts(line for line, _ in attempts)
