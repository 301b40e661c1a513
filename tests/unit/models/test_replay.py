import json

import pytest

from pytest_vf.errors import DataError
from pytest_vf.models.recordings import from_rows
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
