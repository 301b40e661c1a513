"""Hides keys in an episode's record. Its names, ids, hashes and numbers stay as they are."""

from pytest_vf.config.secrets import redact_values
from pytest_vf.records.messages import Json

WHY_NOT_AGAIN = "holds [redacted] in place of a key that its rewards saw, so its score could differ."


def redact_record(record: Json) -> Json:
    """Hide the keys in what `to_record` or `to_wire` gave, in place."""
    _hide(record["task"], "data")
    for score in record["rewards"].values():
        _hide(score, "reason")
        if "labels" in score:
            _hide(score, "labels")
    for connections in record["network"]:
        _hide(connections, "host")
    if record["error"]:
        _hide(record["error"], "message")
    seen_by_rewards = [_hide(record, "state"), _hide(record, "state_literals")]
    for trace in record["traces"]:
        _hide(trace, "sampling")
        if "title" in trace:
            _hide(trace, "title")
        seen_by_rewards += [_hide(trace, "answer"), _hide(trace, "output"), _hide(trace, "tools")]
        seen_by_rewards += [_hide(node, "message") for node in trace["nodes"]]
        for call in trace["calls"]:
            seen_by_rewards += [_hide(call, "original"), _hide(call, "finish_reason")]
    record["redacted"] |= any(seen_by_rewards)
    return record


def _hide(table: Json, name: str) -> bool:
    """Hide the keys in one field, and return whether it held any."""
    before = table[name]
    table[name] = redact_values(table[name])
    return bool(before != table[name])
