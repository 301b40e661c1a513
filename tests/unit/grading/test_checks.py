import json
import re
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import SchemaError
from pydantic import BaseModel

import pytest_vf as vf
from pytest_vf.grading import math_processes
from support.episodes import trace_with_calls
from support.project import DATA


def assert_says(score, reason):
    """No `reason` means that the check passes."""
    assert (bool(score), score.value) == (reason is None, reason is None)
    assert reason is None or reason in score.reason


def test_a_score_is_true_only_at_one_and_shows_its_reason():
    assert [bool(vf.Score(value)) for value in (True, 1.0, 0.99, 0, False)] == [
        True,
        True,
        False,
        False,
        False,
    ]
    assert vf.Score(0.5, "half") + 1 == 1.5
    with pytest.raises(AssertionError, match="The reply lacks 'refund'"):
        assert vf.check.contains("Sorry.", "refund")
    with pytest.raises(TypeError, match="a bool or a number"):
        vf.Score("why", False)


class Item(BaseModel):
    sku: str
    count: int


class Order(BaseModel):
    state: Literal["open", "paid"]
    items: list[Item]


ORDER = '{"state": "paid", "items": [{"sku": "k1", "count": 2}]}'
JSON_CASES = [
    (ORDER, None),
    (f"```json\n{ORDER}\n```", None),
    (f"Here it is:\n```\n{ORDER}\n```\nAsk again [1] if {{need}} be.", None),
    (f"As [2] says, it is {ORDER}. See [3].", None),
    (f'<think>{{"state": 1}}</think>{ORDER}', None),
    (f'Not {{"state": 1}} but {ORDER}', None),
    (ORDER.replace("k1", "a } <think> ``` b"), None),
    (ORDER.replace("2", '"two"'), "$.items[0].count: "),
    (ORDER.replace("paid", "Paid"), "$.state: "),
    ('{"state": "paid"}', "items"),
    (f'{ORDER} Or rather {{"state": 1}}', "$"),
    (f"[{ORDER}]", "$: "),
    (f'{{"order": {ORDER}, "note": "cut sh', "broken"),
    (ORDER.replace("}]", "},]"), "broken near"),
    (ORDER.replace('"', "'"), "broken near"),
    (ORDER.replace("2", "NaN"), "JSON has no NaN"),
    (ORDER.replace('{"state"', '{"state": "x", "state"'), "state"),
    (f"<think>{ORDER}", "holds no JSON"),
    ("", "holds no JSON"),
    ("[" * 100_000, "broken"),
    ("[a](" * 50_000, "holds no JSON"),
    (ORDER.replace("k1", "[a](b)"), None),
]


@pytest.mark.parametrize("schema", [Order, Order.model_json_schema()], ids=["type", "schema"])
@pytest.mark.parametrize(("reply", "reason"), JSON_CASES, ids=range(len(JSON_CASES)))
def test_json(reply, reason, schema):
    assert_says(vf.check.json(reply, schema), reason)


ASIDES = [
    "[1]",
    "[1, 2]",
    "[[1]]",
    "[3.2]",
    "[1-3]",
    "[ ]",
    "[1, p. 3]",
    "[10:30]",
    "[0, 1)",
    "[null and void]",
    "[1](https://a.example)",
    "[[1]](https://a.example)",
    "[2024 report](https://a.example/b_(c))",
    "[true story](https://a.example)",
    '["Oslo"](https://a.example "Title")',
    '["Oslo" guide][2]',
    "['s-Hertogenbosch](https://a.example)",
    '![5" disk](disk.png)',
    '[the query](https://a.example/?q={"a":1})',
    "\n[1]: https://a.example\n",
    'row["city"]',
]


@pytest.mark.parametrize("aside", ASIDES)
def test_brackets_in_prose_are_no_json(aside):
    for reply in (f"{ORDER}\nSee {aside}.", f"See {aside}: {ORDER}"):
        assert vf.check.json(reply, Order)
        assert vf.check.json(reply)
    for no_schema in (None, {}, True, Any):
        assert_says(vf.check.json(f"I cannot give you that {aside}.", no_schema), "holds no JSON")


@pytest.mark.parametrize(
    ("reply", "schema", "reason"),
    [
        ("[1]", None, None),
        ("Here:\n[1, 2]\nMore?", None, None),
        ("Here: `[1, 2]`.", None, None),
        ('Here: ["a", "b"].', None, None),
        ('Here: ["see [a](b)"].', {"const": ["see [a](b)"]}, None),
        ("Here: [[1, 2], [3, 4]].", None, None),
        ("The primes are [2, 3].", list[int], None),
        ("Here:\n[2, 3]\nSee [1].", {"const": [2, 3]}, None),
        ("See [1](https://a.example).", list[int], "holds no JSON"),
        ("I cannot fill in {} for you.", None, "holds no JSON"),
        ("Here:\n{}", None, None),
        (None, None, "is None"),
        (None, int | None, None),
        (b"No.", None, "holds no JSON"),
        (b'{"a": 1}', dict[str, int], None),
    ],
)
def test_json_that_could_be_something_else(reply, schema, reason):
    assert_says(vf.check.json(reply, schema), reason)


@pytest.mark.parametrize(
    ("found", "relevant", "k", "share"),
    [
        (["a", "b", "c"], ["c", "a"], None, 1),
        (["a", "b", "c"], {"c", "a"}, 2, 0.5),
        (["a", "a", "b"], ["a", "a", "b"], 2, 0.5),
        (["a", "b"], "ab", 5, 0),
        (iter([7, 8]), [8], None, 1),
        ([{"id": 1}], [{"id": 1}, {"id": 2}], None, 0.5),
        ([], ["a"], 3, 0),
    ],
)
def test_retrieved(found, relevant, k, share):
    score = vf.check.retrieved(found, relevant, k)
    assert (score, bool(score), score.reason is None) == (share, share == 1, share == 1)


def test_retrieved_names_what_is_missing():
    assert vf.check.retrieved(["a", "b"], ["a", "b"], k=1).reason == "It lacks 'b' among ['a']."


@pytest.mark.parametrize(
    "call",
    [
        lambda: vf.check.json(trace_with_calls([])),
        lambda: vf.check.json(trace_with_calls([]).messages),
        lambda: vf.check.label(trace_with_calls([]), "a"),
        lambda: vf.check.contains({"a": "b"}, "a"),
        lambda: vf.check.matches(None, "a"),
        lambda: vf.check.tools([trace_with_calls([])], forbidden="a"),
        lambda: vf.check.retrieved("a b", ["a"]),
        lambda: vf.check.retrieved(["a"], {"a": 0}),
    ],
)
def test_a_check_refuses_a_value_that_it_would_misread(call):
    with pytest.raises(TypeError, match=r"takes|expected the text"):
        call()


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("ab{}[]\"\\`\n '"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab{}"), inner),
    ),
    st.sampled_from(["{}", "Sure: {} Anything else?", "```json\n{}\n```", "See [1].\n\n```\n{}\n```\n"]),
    st.sampled_from([None, 2]),
)
def test_any_object_is_found_whole(inner, sentence, indent):
    value = {"value": inner}
    assert vf.check.json(sentence.format(json.dumps(value, indent=indent)), {"const": value})


def test_json_takes_what_an_app_has_parsed_and_refuses_a_wrong_schema(model):
    assert vf.check.json(json.loads(ORDER), Order)
    assert vf.check.json("[1, 2]", list[int])
    with pytest.raises(SchemaError):
        vf.check.json("no JSON", {"type": "text"})
    with pytest.raises(Exception, match="Unresolvable"):
        vf.check.json("{}", {"$ref": f"{model.url}/schema.json"})


@pytest.mark.parametrize(
    ("reply", "expected", "options", "reason"),
    [
        ("You have 30 days.", "30 days", {}, None),
        ("Cafe\u0301 open", "Caf\xe9", {}, None),
        ("STRASSE", "straße", {"ignore_case": True}, None),
        ("A Refund", "refund", {}, "lacks 'refund'. It is there in other capitals."),
        ("30 days", ["30", "days", "receipt"], {}, "lacks 'receipt'."),
        ("<think>refund?</think>No.", "refund", {}, "lacks 'refund'"),
        ("abc", "a.c", {}, "lacks 'a.c'"),
    ],
)
def test_contains(reply, expected, options, reason):
    assert_says(vf.check.contains(reply, expected, **options), reason)


@pytest.mark.parametrize(
    ("reply", "pattern", "reason"),
    [
        ("Ticket AB-1234 is open.", r"[A-Z]{2}-\d{4}", None),
        ("<think>hm</think>\nyes\n", "^(yes|no)$", None),
        ("YES", re.compile("yes", re.IGNORECASE), None),
        ("Ticket AB-123 is open.", r"[A-Z]{2}-\d{4}", "in 'Ticket AB-123 is open.'"),
        ("yes\nor no", "^(yes|no)$", "Nothing matches ^(yes|no)$"),
    ],
)
def test_matches(reply, pattern, reason):
    assert_says(vf.check.matches(reply, pattern), reason)


CALLS = [("search", {"q": "kettle"}), ("look", {"id": 7, "deep": {"all": True}}), ("search", {"q": "lid"})]
LID, KETTLE = ("search", {"q": "lid"}), ("search", {"q": "kettle"})


@pytest.mark.parametrize(
    ("expected", "options", "reason"),
    [
        (["search", "look", "search"], {}, None),
        (CALLS, {}, None),
        (["search", "look"], {}, "Call 3, to search, was not expected."),
        (["look", "search", "search"], {}, "Call 1 should be look, but it is search."),
        ([*CALLS, "refund"], {}, "The call refund is missing."),
        ([], {}, "Call 1, to search, was not expected. The calls were: search, look, search."),
        ([KETTLE, LID], {"order": "in_order"}, None),
        ([LID, "look"], {"order": "in_order"}, "look is missing after the calls expected before it."),
        (["search", KETTLE], {"order": "any"}, None),
        (["search"] * 3, {"order": "any"}, "The call search is missing."),
        ([("look", {"deep": {"all": True}, "id": 7.0})], {"order": "any"}, None),
        ([("look", {"id": "7", "deep": {"all": True}})], {"order": "any"}, 'argument id is 7, not "7"'),
        ([("look", {"id": 7, "deep": {"all": 1}})], {"order": "any"}, "argument deep.all is true, not 1"),
        ([("look", {"id": 7})], {"order": "any"}, "argument deep is not expected"),
        ([{"function": {"name": "search", "arguments": '{"q": "lid"}'}}], {"order": "any"}, None),
        ([("look", {"id": 7})], {"order": "any", "arguments": "subset"}, None),
        (None, {"forbidden": "refund"}, None),
        (CALLS, {"forbidden": ["refund", "look"]}, "look must not be called."),
    ],
)
def test_tools(expected, options, reason):
    assert_says(vf.check.tools(trace_with_calls(CALLS), expected, **options), reason)


def test_arguments_that_are_no_json_fail_the_check():
    assert_says(vf.check.tools(trace_with_calls([("search", '{"q": ')]), [LID]), "arguments are not JSON")


class Mood(Enum):
    GLAD = "glad"


@pytest.mark.parametrize(
    ("predicted", "expected", "options", "reason"),
    [
        (" glad\n", "glad", {}, None),
        (Mood.GLAD, "glad", {}, None),
        ("1", 1, {}, None),
        ("Glad", "glad", {"ignore_case": True}, None),
        ("Glad", "glad", {}, "It is 'Glad', not 'glad'."),
        ("not glad", "glad", {}, "It is 'not glad'"),
    ],
)
def test_label(predicted, expected, options, reason):
    assert_says(vf.check.label(predicted, expected, **options), reason)


@pytest.mark.parametrize(
    "call",
    [
        lambda: vf.check.contains("any", ""),
        lambda: vf.check.contains("any", []),
        lambda: vf.check.tools(trace_with_calls([])),
        lambda: vf.check.tools(trace_with_calls([]), ["a"], order="sorted"),
        lambda: vf.check.tools(trace_with_calls([]), [{"name": "a", "args": {}}]),
        lambda: vf.check.contains("any", {"any": "other"}),
        lambda: vf.check.tools(trace_with_calls([]), forbidden=[print]),
        lambda: vf.check.tools(trace_with_calls([]), {"a": {"b": 1}}),
        lambda: vf.check.retrieved(["a"], []),
        lambda: vf.check.retrieved(["a"], ["a"], k=-1),
        lambda: vf.check.retrieved({"a", "b"}, ["a"], k=1),
        lambda: vf.check.label("nan", float("nan")),
        lambda: vf.check.math("1", " "),
    ],
)
def test_a_check_that_could_not_fail_is_an_error(call):
    with pytest.raises(ValueError, match=r"needs|An expected call is"):
        call()


MATH_CASES = [
    (r"So \boxed{\frac{1}{2}}.", "0.5", None),
    (r"\boxed{(x+1)^2}", "x^2+2x+1", None),
    (r"We get $2\sqrt{2}$", r"\sqrt{8}", None),
    (r"\boxed{\{2, 1\}}", r"\{1,2\}", None),
    (r"\boxed{(2, 1)}", "(1,2)", "Its answer is (2, 1), not (1,2)."),
    (r"\boxed{[0, 1)}", "[0,1]", "not [0,1]"),
    (r"\boxed{5i}", 5, "Its answer is 5i"),
    (r"\boxed{x^2}", "2", "Its answer is x^2"),
    (r"<think>\boxed{3}</think>No idea.", "3", "It gives no formula."),
]


def test_math_from_several_threads():
    with ThreadPoolExecutor(2) as threads:
        scores = list(threads.map(lambda case: vf.check.math(*case[:2]), MATH_CASES))
    for score, (*_, reason) in zip(scores, MATH_CASES, strict=True):
        assert_says(score, reason)


def test_a_formula_that_never_ends_is_wrong_and_the_next_one_is_graded():
    assert_says(vf.check.math(r"\boxed{9^{9^{9^{9}}}}", "3"), f"in {math_processes.SECONDS} s")
    assert vf.check.math(r"\boxed{3}", "3")


def test_math_agrees_with_published_labels():
    path = next(DATA.glob("math500/**/math_cot_100.jsonl"), None) or pytest.skip("needs the MATH samples")
    rows = map(json.loads, path.read_text().splitlines())
    samples = [
        (reply, row["gt"], label)
        for row in rows
        for reply, label in zip(row["code"], row["score"], strict=True)
    ]
    assert len(samples) == 800
    assert sum(bool(vf.check.math(reply, gold)) == label for reply, gold, label in samples) >= 795
