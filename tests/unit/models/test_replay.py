import json

import pytest

from pytest_vf.errors import DataError
from pytest_vf.models.recordings import from_rows
from pytest_vf.models.reply_store import Key, ReplyStore
from pytest_vf.records.episode import Cell
from support.episodes import Echo, play


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"task": 7, "replies": ["x"]}, None),
        ({"task": "7", "replies": [{"role": "assistant", "content": "x"}], "taskset": "Tasks"}, None),
        ({"task": "8", "replies": ["x"]}, "has no replies for task 7"),
        ({"task": "7", "replies": []}, "has no reply 1"),
        ({"task": "7", "replies": ["x"], "hash": "old"}, "before task 7 changed"),
    ],
)
async def test_a_recording_answers_or_errs(tmp_path, row, problem):
    (tmp_path / "r.jsonl").write_text(json.dumps(row))
    episode = await play(Echo(id=7, prompt="x"), f"replay:{tmp_path}/r.jsonl")
    assert problem in episode.error.message if problem else episode.status == "solved"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"task": "a", "replies": []}] * 2, "recorded twice"),
        ([{"task": "a", "reply": "x"}], "Did you mean 'replies'"),
        ([{"task": "a", "replies": [{"text": "x"}]}], "neither text nor an assistant message"),
    ],
)
def test_a_bad_recording(rows, message):
    with pytest.raises(DataError, match=message):
        from_rows([("here", row) for row in rows], Cell("Tasks", "m", "null", "subprocess", None))


@pytest.mark.parametrize(
    ("stored", "asked", "hits"),
    [
        (Key("a", "m", "h", "o"), Key("a", "m", "h", "o"), True),
        (Key("a"), Key("a", "m", "h", "o"), True),
        (Key("a", "m", "h", "o"), Key("a", None, "h", "o"), True),
        (Key("a"), Key("b"), False),
        (Key("a", "m"), Key("a", "n"), False),
        (Key("a", history="h"), Key("a", history="i"), False),
        (Key("a", options=""), Key("a", options="o"), False),
    ],
)
def test_keys_must_agree_in_every_part_that_both_have(stored, asked, hits):
    store = ReplyStore()
    store.add(stored, "reply")
    assert store.take(asked).reply == ("reply" if hits else None)


def test_a_reply_is_given_once_and_first_to_its_owner():
    store = ReplyStore()
    for owner in range(3):
        store.add(Key("a"), f"of {owner}", owner)
    taken = [store.take(Key("a"), owner) for owner in (1, 1, 1, 1)]
    assert [(slot.number, slot.reply) for slot in taken] == [(1, "of 1"), (0, "of 0"), (2, "of 2"), (3, None)]
