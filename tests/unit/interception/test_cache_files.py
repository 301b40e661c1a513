import json
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vf.errors import DataError
from pytest_vf.interception.cache import entry_files
from pytest_vf.interception.cache.delta import packed, unpacked
from pytest_vf.interception.cache.difference import from_the_nearest
from pytest_vf.interception.cache.key_parts import betas_in, keyed_address, with_numbered_calls
from pytest_vf.models.normalizing import Normalizer, field_order
from support.project import REPO

LONG = "A long instruction. " * 50
TEXT = st.text(st.characters(exclude_categories=["Cs"])) | st.sampled_from([LONG, "\ud800", "<<<<<<< HEAD\n"])
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


ALIKE = st.recursive(
    st.sampled_from([0, 1, True, 1.0, None, "a", LONG, LONG + "a", LONG[:300] + "b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "b", "$same", "then"]), inner, max_size=3)
    ),
    max_leaves=8,
)
"""Values from so few parts that two of them often share some."""


def entry(request, number=0, **more):
    fields = {"cell": "c", "rollout": 0, "role": "agent", "model": "m", "api": "chat", "url": "localhost"}
    fields |= {"reply": {"text": "é"}, "seconds": 1, "waited": 1, "cost": None}
    return entry_files.Entry(**fields | more, request=request, number=number)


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


@settings(derandomize=True, max_examples=300)
@given(st.lists(ALIKE, max_size=3), st.lists(ALIKE, max_size=3), st.lists(ALIKE, max_size=3))
def test_a_difference_gives_back_the_very_value(shared, own, other):
    for value, base in [(shared + own, shared + other), (own + shared, other + shared), (own, other)]:
        stored = json.loads(json.dumps(packed(value, base)))
        assert json.dumps(unpacked(stored, base)) == json.dumps(value)


def test_a_schema_whose_fields_changed_places_is_not_shared():
    base = {"properties": {"a": LONG, "b": LONG}}
    value = {"properties": {"b": LONG, "a": LONG}}
    assert list(unpacked(packed(value, base), base)["properties"]) == ["b", "a"]


def said(turns, talk=0):
    return [{"role": "user", "content": f"Turn {turn:03} of talk {talk}"} for turn in range(turns)]


GROWTH = {
    "short turns": lambda turn: [entry({"messages": said(turn)})],
    "one text": lambda turn: [entry({"prompt": json.dumps(said(turn))})],
    "a counter first": lambda turn: [entry({"messages": [{"content": f"{turn} left"}, *said(turn)]})],
    "a moving mark": lambda turn: [entry({"messages": [*said(turn - 1), said(turn)[-1] | {"cache": 1}]})],
    "side by side": lambda turn: [entry({"messages": said(turn, talk)}) for talk in range(4)],
    "token ids": lambda turn: [entry({"messages": said(turn)}, reply={"prompt": list(range(turn * 20))})],
    "unread": lambda turn: [entry({"json": {"messages": said(turn)}}, api=entry_files.UNREAD)],
}


@pytest.mark.parametrize("way", GROWTH)
def test_a_file_grows_in_line_with_the_turns(tmp_path, way):
    sizes = []
    for turns in (40, 80):
        entries = [one for turn in range(1, turns + 1) for one in GROWTH[way](turn)]
        data = written(path := tmp_path / "a.json", entries)
        assert data.count(b"\n") == 3 * len(entries) + 2
        stored = {one.id: one.reply for one in entry_files.read(path).calls}
        assert stored == {one.id: one.reply for one in entries}
        sizes.append(len(data))
    assert sizes[1] < 2.1 * sizes[0]


def test_git_merges_changes_to_two_cells(tmp_path):
    def file(name, **prompts):
        entries = [
            entry({"system": LONG + prompt, "messages": said(turn)}, cell=cell)
            for cell, prompt in prompts.items()
            for turn in range(1, 4)
        ]
        written(tmp_path / name, entries)
        return tmp_path / name

    ours = file("ours", a="new", b="")
    subprocess.run(
        ["git", "merge-file", ours, file("base", a="", b=""), file("theirs", a="", b="other")], check=True
    )
    assert entry_files.read(ours) == entry_files.read(file("both", a="new", b="other"))


def test_a_file_of_format_1_is_left_alone_or_rewritten_with_the_same_entries(tmp_path):
    paths = list(entry_files.files_in(REPO / "tests/stored/format_1_eval_tests/cache"))
    assert len(paths) == 4
    for path in paths:
        old = entry_files.read(path)
        copy = shutil.copy(path, tmp_path / path.name)
        entry_files.update(copy, old, lambda calls: calls)
        assert copy.read_bytes() == path.read_bytes()
        copy.unlink()
        written(copy, old.calls)
        assert entry_files.read(copy).calls == entry_files.read(path).calls


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://me:secret@API.example.com:443/v1/messages/?key=secret", "api.example.com/v1/messages"),
        ("http://example.com:8000/v1", "example.com:8000/v1"),
        ("http://example.com:443/v1", "example.com:443/v1"),
        ("http://127.0.0.2:8000/v1", "localhost/v1"),
        ("http://[::1]:8000/v1", "localhost/v1"),
        ("http://localhost:1/v1", "localhost/v1"),
        ("", ""),
    ],
)
def test_an_address_has_no_secret_and_no_port_on_loopback(url, address):
    assert keyed_address(url) == address


def test_only_beta_headers_count_and_their_order_does_not():
    assert betas_in({"anthropic-beta": "b, a", "x-api-key": "secret"}) == {"anthropic-beta": "a,b"}


def test_only_the_fields_of_a_schema_have_an_order():
    inner = {"type": "object", "properties": {"y": {}, "x": {}}}
    one = {"tools": [{"properties": {"b": inner, "a": {}}}], "format": {"properties": {"c": {}}}}
    assert field_order(one) == field_order(dict(reversed(one.items()))) == [["c"], ["y", "x"], ["b", "a"]]


def with_calls(api, calls, results):
    match api:
        case "chat":
            asked = {"tool_calls": [{"id": one} for one in calls]}
            return {"messages": [asked, *({"tool_call_id": one} for one in results)]}
        case "messages":
            blocks = [{"id": one} for one in calls], [{"tool_use_id": one} for one in results]
            return {"messages": [{"content": "Hi"}, *({"content": content} for content in blocks)]}
        case "responses":
            return {"input": [{"call_id": one} for one in (*calls, *results)]}
    parts = [{"functionCall": {"id": one}} for one in calls]
    return {"contents": [{"parts": parts}, {"parts": [{"functionResponse": {"id": one}} for one in results]}]}


@pytest.mark.parametrize("api", ["chat", "messages", "responses", "gemini"])
def test_the_ids_of_tool_calls_count_only_by_which_result_answers_which(api):
    def numbered(calls, results):
        body = with_calls(api, calls, results)
        found = with_numbered_calls(api, body)
        assert (body, with_numbered_calls(api, found)) == (with_calls(api, calls, results), found)
        return found

    assert numbered("ab", "ab") == numbered("yx", "yx")
    assert numbered("ab", "ab") != numbered("ab", "ba")
    assert numbered("", "ab") != numbered("", "ba")  # the server holds these calls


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
