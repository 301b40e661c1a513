"""What pytest's arguments select on purpose, as against what a hook, an ini file or an accident hides."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.collect import modules, named
from pytest_vf.plugin.collect.eval_marker import MARKS_OF_EVERY_TEST
from pytest_vf.plugin.collect.markers import marked_axes, tag_marker
from pytest_vf.records.ledger import BY_KEYWORD, BY_LAST_RUN, BY_MARK, BY_NODE_ID, BY_PATH, UNEXCUSED, Scope
from pytest_vf.records.migrate import possible_marks
from pytest_vf.records.summary import ScoredCell
from pytest_vf.run.nodeids import EpisodeId


def paths_of(config: pytest.Config, with_testpaths: bool = False) -> list[str]:
    """Give the selected paths, from the rootdir. `testpaths` can hide a taskset, so it counts on request."""
    if config.args_source is not pytest.Config.ArgsSource.ARGS and not with_testpaths:
        return [place_of(config, config.invocation_params.dir)]
    found = []
    for argument in config.args:
        path, colons, inner = argument.partition("::")
        file = private.path_of_argument(config, path)
        found.append(place_of(config, file) + colons + inner.partition("[")[0])
    return found + [argument.partition("[")[0] for argument in named.arguments(config)]


def place_of(config: pytest.Config, path: Path) -> str:
    """Give a path from the rootdir, or "." for one that holds the rootdir."""
    root = config.rootpath.resolve()
    if root.is_relative_to(path.resolve()):
        return "."
    return Path(os.path.relpath(path.resolve(), root)).as_posix()


def why_left_out(item: pytest.Item, selected: Scope) -> str:
    """Say what deselected a collected item."""
    config = item.config
    test = item.nodeid.partition("[")[0]
    if any("::" in path for path in selected.paths) and not selected.holds(test):
        return BY_PATH
    if not private.matches_keyword(config, item):
        return BY_KEYWORD
    if not private.matches_marks(config, item):
        return BY_MARK
    function = test.rpartition("::")[2]
    if any(f"{function}[" in argument for argument in (*config.args, *named.arguments(config))):
        return BY_NODE_ID
    return BY_LAST_RUN if any(config.getoption(flag, None) for flag in ("lf", "stepwise")) else UNEXCUSED


def rules_out_cell(config: pytest.Config, cell: ScoredCell, is_absent: bool) -> str | None:
    """Give the flag, `-k` or `-m`, that would have left out all of a baseline's cell."""
    if cell.is_eval_test:
        reasons = [rules_out_test(config, cell, task) for task in cell.scores]
        return reasons[0] if reasons and all(reasons) else None
    tags = {tag_marker(tag) for scores in cell.scores.values() for tag in scores.tags}
    marks = {cell.harness, cell.runtime, *cell.marks, *tags}
    ids = (EpisodeId(task, cell.runtime, cell.harness, cell.model, cell.variant) for task in cell.scores)
    name = (cell.defined_in or cell.taskset).rpartition("::")[2]
    return rules_out(config, cell.defined_in or name, marks, [f"{name}[{text}]" for text in ids], is_absent)


def rules_out_test(config: pytest.Config, cell: ScoredCell, task: str) -> str | None:
    """Give the flag, `-k` or `-m`, that would have left out this eval test of a baseline."""
    scores = cell.scores[task]
    own = {*MARKS_OF_EVERY_TEST, *scores.marks, *map(tag_marker, scores.tags)}
    choices = [own, own.union(possible_marks(cell, task))]
    if not any(private.matches_marks(config, marks) for marks in choices):
        return BY_MARK
    path, bracket, parameters = task.partition("[")
    *classes, function = path.split("::")
    words = {*(scores.file or cell.defined_in or "").split("/"), *classes, function + bracket + parameters}
    return None if any(private.matches_keyword(config, words | marks) for marks in choices) else BY_KEYWORD


def rules_out(
    config: pytest.Config,
    place: str,
    marks: Iterable[str] = (),
    names: Iterable[str] = (),
    on_any_axes: bool = True,
) -> str | None:
    """Give the flag, `-k` or `-m`, that would have left out an uncollected taskset, by all we know of it."""
    axes = [name for names in marked_axes(config).values() for name in names] if on_any_axes else []
    known = {"vf", *marks, *axes}
    plain = {mark for mark in known if not mark.startswith("tag_")}
    choices = [known, plain, *({tag, *plain} for tag in known - plain)]
    if not any(private.matches_marks(config, choice) for choice in choices):
        return BY_MARK
    words = {*re.split("/|::", place), *plain}
    for name in list(names) or [""]:
        keywords = words | {name}
        if private.matches_keyword(config, keywords) or private.matches_keyword(config, keywords | known):
            return None
    return BY_KEYWORD


def files_under(
    config: pytest.Config, top: Path, skips_subfolders: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Give the files that pytest would look at if nothing but `norecursedirs` told it otherwise."""
    patterns = [*config.getini("norecursedirs"), "__pycache__", "vf-runs"]
    for folder, subfolders, files in os.walk(top):
        if skips_subfolders and skips_subfolders(Path(folder)):
            subfolders.clear()
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not any(fnmatch(name, p) or ("/" in p and Path(folder, name).match(p)) for p in patterns)
            and not any(Path(folder, name, sign).exists() for sign in ("pyvenv.cfg", "conda-meta"))
            and not modules.holds_episodes_files(Path(folder, name))
        )
        yield from (Path(folder, name) for name in sorted(files))
