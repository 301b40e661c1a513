import dataclasses
import enum
import json
import sys
from functools import partial
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.config.imports import run_as_module
from pytest_vf.tasks.case_identity import Parameter, digest_of_body
from pytest_vf.tasks.former.case_hash import Code


@dataclasses.dataclass
class Point:
    x: int


class Model(pydantic.BaseModel):
    point: Point


class Colour(enum.Enum):
    RED = "red"


class Opaque:
    def __repr__(self):
        raise AssertionError("a repr may hold an address")


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Model(point=Point(1)), {"point": {"x": 1}}),
        ({Colour.RED: (len, Point)}, {"red": ["len", "Point"]}),
        (partial(round, ndigits=1), ["round", [], {"ndigits": 1}]),
        (Path("/checkout/data/a.txt"), "data/a.txt"),
        ([Opaque(), iter("ab")], ["<Opaque case0>", "<str_ascii_iterator case0>"]),
    ],
    ids=["model", "callables", "partial", "path", "opaque"],
)
def test_a_parameter_as_json(value, plain):
    assert Parameter(value, "case0", Path("/checkout")).json == plain


@given(
    st.recursive(st.none() | st.integers() | st.text(), lambda i: st.lists(i) | st.dictionaries(st.text(), i))
)
def test_json_stays_as_it_is(value):
    assert json.dumps(Parameter(value, "", Path()).json) == json.dumps(value)


TEST = """
import functools
from the_app import PROMPT, answer
LIMIT = 3
TABLE = {"a": 1, "b": 2}
UNUSED = 1
def helper(text): return text[:LIMIT]
class TestIt:
    word = "x"
    def check(self, text): return text != self.word
    @functools.cache
    def test_it(self, name):
        "A docstring."
        assert self.check(helper(answer(PROMPT))) == TABLE[name]
"""
APP = "PROMPT = 'Be nice.'\ndef answer(text): return text"


def digest_in(folder, test, app):
    folder.mkdir()
    (folder / "the_app.py").write_text(app)
    (folder / "test_it.py").write_text(test)
    sys.modules.pop("the_app", None)
    cls = run_as_module(folder / "test_it.py", "test_it").TestIt
    former = Code([cls.test_it], cls, lambda file: file.endswith("test_it.py")).digest_for(["a"])
    return digest_of_body(cls.test_it), former


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("== TABLE", "!= TABLE", True),
        ("text[:LIMIT]", "text[LIMIT:]", True),
        ("LIMIT = 3", "LIMIT = 4", True),
        ('"a": 1', '"a": 5', True),
        ("text != self", "text == self", True),
        ('word = "x"', 'word = "y"', True),
        ('"b": 2', '"b": 2, "c": 3', False),
        ("UNUSED = 1", "UNUSED = 2", False),
        ("functools.cache", "functools.lru_cache(2)", False),
        ("A docstring.", "Another.", False),
        ("Be nice.", "Be brief.", False),
        ("def answer(text): return text", "def answer(text): return 1", False),
    ],
)
def test_a_hash_covers_the_body_alone_and_in_format_1_what_that_reaches(
    tmp_path, monkeypatch, old, new, changes
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert old in TEST + APP
    after = digest_in(tmp_path / "after", TEST.replace(old, new), APP.replace(old, new))
    before = digest_in(tmp_path / "before", TEST, APP)
    assert (before[0] != after[0], before[1] != after[1]) == (old == "== TABLE", changes)
