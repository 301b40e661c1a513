import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.errors import DataError
from pytest_vf.interception.cache import entry_files
from pytest_vf.interception.cache.difference import from_the_nearest
from pytest_vf.models.normalizing import Normalizer
from support.project import REPO

LONG = "A long instruction. " * 50
TEXT = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from([LONG, "\ud800", "<<<<<<< HEAD\n"])
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


def entry(request, number=0):
    place = {"cell": "c", "rollout": 0, "role": "agent", "model": "m", "api": "chat", "number": number}
    return entry_files.Entry(**place, request=request, reply={"text": "é"}, seconds=1, waited=1, cost=None)


def written(path, entries):
    entry_files.update(path, entry_files.TaskFile(taskset="s", task="t"), lambda _: entries)
    return path.read_bytes()


@given(st.lists(st.dictionaries(st.sampled_from(["system", "messages"]), VALUES), min_size=1, max_size=4))
def test_a_file_gives_back_its_entries_and_its_bytes_do_not_depend_on_their_order(tmp_path_factory, requests):
    folder = tmp_path_factory.mktemp("cache")
    entries = [entry(request, number) for number, request in enumerate(requests)]
    assert written(folder / "a.json", entries) == written(folder / "b.json", entries[::-1])
    assert {one.id for one in entry_files.read(folder / "a.json").calls} == {one.id for one in entries}


def test_a_long_conversation_holds_each_long_message_once(tmp_path):
    history = [{"role": "user", "content": f"{turn} {LONG}"} for turn in range(20)]
    text = written(
        tmp_path / "a.json", [entry({"messages": history[: turn + 1]}) for turn in range(20)]
    ).decode()
    assert (text.count(LONG), "é" in text, len(json.loads(text)["calls"])) == (20, True, 20)


def test_a_vector_takes_one_line(tmp_path):
    short, long = (written(tmp_path / "a.json", [entry({"vector": [0.5] * size})]) for size in (1, 1536))
    assert long.count(b"\n") == short.count(b"\n")


def test_a_stored_file_is_written_again_byte_for_byte(tmp_path):
    paths = list(entry_files.files_in(REPO / "tests/stored/format_1_eval_tests/cache"))
    assert len(paths) == 4
    for path in paths:
        old = entry_files.read(path)
        entry_files.update(
            tmp_path / path.name, old.model_copy(update={"calls": []}), lambda _, old=old: old.calls
        )
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("A long", "A short", "text .* was edited"), ('"seconds"', '"s"', "calls.0.seconds")],
)
def test_an_edited_file_is_refused_with_the_cause(tmp_path, old, new, cause):
    text = written(
        path := tmp_path / "a.json", [entry({"system": LONG}, number) for number in (0, 1)]
    ).decode()
    path.write_text(text.replace(old, new), encoding="utf-8")
    with pytest.raises(DataError, match=cause):
        entry_files.read(path)


def test_any_name_gives_a_path_of_its_own_inside_the_cache(tmp_path):
    paths = {entry_files.path_of(tmp_path, "../up", task) for task in ("a", "A", "a/", "..", "x" * 999, "问")}
    assert len({str(path).lower() for path in paths}) == 6
    assert all(path.parent.parent == tmp_path and len(path.name) < 80 for path in paths)


def test_the_diff_of_a_long_prompt_shows_the_place_that_changed():
    stored = [entry({"system": "Another request."}), entry({"system": f"{LONG}Be kind.{LONG}", "n": 1})]
    lines = from_the_nearest(entry({"system": f"{LONG}Be rude.{LONG}", "n": 1}), stored).splitlines()
    assert [("Be kind." in line, "Be rude." in line, len(line) < 220) for line in lines[1:]] == [
        (True, False, True),
        (False, True, True),
    ]


@given(st.text("ab1 [ignored]", max_size=20), st.sampled_from([r"\d+", "[a-z]+", "a*", "(?<=a).*"]))
def test_ignoring_twice_is_the_same_as_once(text, pattern):
    normalize = Normalizer([pattern])
    assert normalize(normalize(text)) == normalize(text)
