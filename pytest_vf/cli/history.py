"""`vf history` shows each case's results over the stored runs."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pytest_vf.cli.past_runs import PastRuns
from pytest_vf.cli.shared import ids_matching, write_file
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.garbage import fewer_collections
from pytest_vf.records.run_lookup import list_runs, runs_under
from pytest_vf.report import history_page, history_text
from pytest_vf.stats.histories import CellHistory
from pytest_vf.text import one_line


def main(arguments: Namespace) -> None:
    if arguments.last < 1:
        raise ConfigError("--last must be at least 1.")
    places = [Path(place).expanduser() for place in arguments.runs]
    for place in places:
        if not place.is_dir():
            raise DataError(f"{place} is not a folder.")
    folders = [folder for place in places for folder in runs_under(place)] if places else list_runs()
    with fewer_collections():
        past = PastRuns(folders, arguments.last)
    if not past.histories:
        advice = "There is no run with results here. Run pytest first, or name a folder with --runs."
        raise DataError("\n".join([advice, *past.notes]))
    histories = past.histories
    if arguments.case is not None:
        histories = _of_the_case(histories, arguments.case)
    if arguments.out:
        page = history_page.render(histories, past.notes)
        write_file(Path(arguments.out), [page.encode(errors="backslashreplace")])
        print(arguments.out)
        return
    lines = history_text.render(histories, is_chosen=arguments.case is not None)
    print("\n".join([*lines, *map(one_line, past.notes)]))


def _of_the_case(histories: Sequence[CellHistory], wanted: str) -> list[CellHistory]:
    """Keep the case with this id, or else those whose ids start with it."""
    ids = {case.name for history in histories for case in history.cases}
    fitting = set(ids_matching(wanted, ids, f"These runs have no case {wanted!r}."))
    for history in histories:
        history.cases = [case for case in history.cases if case.name in fitting]
    return [history for history in histories if history.cases]
