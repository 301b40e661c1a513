"""The file of a run's own model calls: those at import, and in fixtures that outlast a test.

Each line has the form of an episode with no reward. Its task's id says where the calls were made.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.records.episode import Episode
from pytest_vf.records.ledger import RunCalls
from pytest_vf.records.trace import Trace, Usage, has_model_calls

RUN_CALLS = "run-calls.jsonl"
RUN_TASKSET = "(run)"
"""The taskset of these records, and of their files in the cache."""
AT_IMPORT = "import"
"""The task's id for the calls that are made while pytest imports and collects."""


def read_run_calls(folder: Path) -> Iterator[Episode]:
    """Yield the records of a run's own calls. Most runs have none, and no such file."""
    path = folder / RUN_CALLS
    if not path.is_file():
        return
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # the run was killed while it wrote this line
            yield Episode.model_validate(json.loads(line))


def summed_up(traces: Sequence[Trace]) -> RunCalls | None:
    """Count the calls of these traces, or give None if none of them called a model."""
    called = list(filter(has_model_calls, traces))
    if not called:
        return None
    return RunCalls(
        calls=sum(len(trace.calls) + len(trace.unrecorded_calls) for trace in called),
        cached=sum(trace.unrecorded_hits + sum(call.cached for call in trace.calls) for trace in called),
        usage=Usage.total(trace.usage for trace in called),
    )
