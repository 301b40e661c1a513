"""`vf export` writes a run as a table, a recording, training data, predictions, trajectories or traces."""

import sys
from argparse import Namespace
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pytest_vf.cli import trace_exports
from pytest_vf.cli.shared import write_file
from pytest_vf.cli.stored_runs import tallied
from pytest_vf.errors import ConfigError
from pytest_vf.models.recordings import settings_in
from pytest_vf.records.episode import Episode, reaches
from pytest_vf.records.predictions import EXACT_COPY, kept_patch
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report import exports
from pytest_vf.report.table import label
from pytest_vf.text import one_line


def main(arguments: Namespace) -> None:
    trace_exports.check_flags(arguments)
    folder = find_run(arguments.run)
    floor = arguments.min_reward
    cells = [cell for cell in folder.cells() if set(arguments.cell) <= set(cell)]
    is_ambiguous = arguments.format == "recording" and len({cell.taskset for cell in cells}) < len(cells)
    if not cells or is_ambiguous:
        problem = "A recording holds one cell of each taskset" if cells else "No cell has those names"
        raise ConfigError(f"{problem}. Choose with --cell among:\n" + "\n".join(map(label, folder.cells())))

    def is_wanted(episode: Episode) -> bool:
        if arguments.rollout not in (None, episode.rollout):
            return False
        if floor is not None:
            return episode.reward is not None and reaches(episode.reward, floor)
        return arguments.format != "sft" or episode.status == "solved"

    def episodes() -> Iterator[Episode]:
        stored = folder.shown_episodes(with_confirming=arguments.format == "recording")
        return (episode for episode in stored if episode.cell in cells and is_wanted(episode))

    if next(episodes(), None) is None:
        raise ConfigError("No episode is left to export. For sft, --min-reward lets unsolved ones in.")
    if arguments.format == "atif":
        trace_exports.write_atif(episodes(), folder.path, Path(arguments.out))
        return
    if arguments.endpoint is not None:
        trace_exports.send_otlp(episodes(), folder.path, arguments.endpoint, arguments.header)
        return
    if arguments.format == "msgpack":
        nodes = (node for episode in episodes() for trace in episode.traces for node in trace.nodes)
        if not any(node.token_ids for node in nodes):
            raise ConfigError("This run has no token ids. Make one with --vf-set=capture_tokens=true.")
        pieces = exports.as_msgpack(episodes, folder.episodes())
    elif arguments.format == "recording":
        pieces = map(str.encode, exports.as_recording(episodes, settings_in(folder)))
    elif arguments.format == "csv":
        summaries = {cell.cell: cell for cell in tallied(folder)}
        pieces = map(str.encode, exports.as_csv(episodes, summaries))
        if arguments.out:  # without the BOM, Excel misreads UTF-8
            pieces = chain([BOM_UTF8], pieces)
    elif arguments.format == "otlp":
        pieces = trace_exports.otlp_lines(episodes(), folder.path)
    elif arguments.format == "predictions":
        pieces = map(str.encode, _predictions(folder.path, episodes))
    else:
        pieces = map(str.encode, exports.as_sft(episodes))
    if arguments.out:
        write_file(Path(arguments.out), pieces)
    else:
        sys.stdout.buffer.writelines(pieces)


def _predictions(run: Path, episodes: exports.Episodes) -> Iterator[str]:
    """Yield a line for each instance, and name on stderr those that have no patch to give."""
    cells = {episode.cell for episode in episodes() if EXACT_COPY in episode.files}
    if not cells:
        raise ConfigError("No episode has a patch. Predictions come from a run of --vf-benchmark=swebench.")
    if len(cells) > 1:
        raise ConfigError(
            "Predictions hold one cell. Choose with --cell among:\n" + "\n".join(sorted(map(label, cells)))
        )
    if len({episode.rollout for episode in episodes() if episode.cell in cells}) > 1:
        raise ConfigError("Predictions hold one patch for each instance. Choose with --rollout.")
    for episode in episodes():
        if episode.cell not in cells:
            continue
        patch = kept_patch(run, episode)
        if patch is not None:
            yield exports.as_prediction(episode, patch)
            continue
        if EXACT_COPY in episode.files:
            cause = "its patch holds one of your secrets, was too large to keep, or has been removed"
        else:
            cause = "it ended in an error before its patch was taken"
        print(f"Left out {one_line(episode.task.id)}: {cause}.", file=sys.stderr)
