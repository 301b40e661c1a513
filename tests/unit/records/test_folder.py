import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.errors import DataError
from pytest_vf.records.episode import Episode, TaskRecord
from pytest_vf.records.folder import RunFolder, to_line
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Node, Trace


def episode(text="", data=None, logprobs=None):
    node = Node(parent=None, sampled=True, message=Message(role="assistant", content=text), logprobs=logprobs)
    task = TaskRecord(id="t", hash="h", data=data or {"text": text})
    axes = {"taskset": "T", "model": "m", "harness": "h", "runtime": "r", "variant": None}
    return Episode(**axes, rollout=0, task=task, traces=[Trace(nodes=[node])])


@given(
    st.text(st.characters(exclude_categories=())).filter(lambda text: json.loads(json.dumps(text)) == text)
)
def test_any_text_round_trips(tmp_path, text):
    folder = RunFolder.create(None, tmp_path / str(len(list(tmp_path.iterdir()))), {})
    folder.append(to_line(episode(text)))
    assert list(folder.episodes()) == [episode(text)]


def test_a_line_spells_every_character_as_the_search_for_keys_expects():
    text = "".join(chr(code) for code in range(0x11000) if not 0xD800 <= code < 0xE000)
    assert json.dumps(text) in to_line(episode(text))


def test_nan_beside_half_of_a_surrogate_pair():
    record = json.loads(to_line(episode(data={"x": float("nan"), "cut": "\ud83d"})))
    assert record["task"]["data"] == {"x": None, "cut": "\ud83d"}


def test_a_line_is_strict_json_with_rounded_token_floats():
    record = json.loads(to_line(episode(data={"x": float("nan")}, logprobs=[-0.123456])))
    assert (record["task"]["data"], record["traces"][0]["nodes"][0]["logprobs"]) == ({"x": None}, [-0.1235])


def test_only_the_last_line_may_be_torn(tmp_path):
    line = to_line(episode())
    (tmp_path / "episodes.jsonl").write_text(f"{line}\n{line[:30]}")
    assert len(list(RunFolder(tmp_path).episodes())) == 1
    (tmp_path / "episodes.jsonl").write_text(f"{line[:30]}\n{line}\n")
    with pytest.raises(DataError, match="line 1"):
        list(RunFolder(tmp_path).episodes())


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "episodes.jsonl").write_text('{"format": 2}\n')
    with pytest.raises(DataError, match="Upgrade"):
        list(RunFolder(tmp_path).episodes())
