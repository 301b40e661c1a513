"""Errors that differ only in an id, a number or a path are one cause."""

import random

import pytest

from pytest_vf.stats.causes import causes_of


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("HTTP 503 for req_81f2.", "HTTP 503 for req_a7.", "HTTP 503 for …."),
        ("took 1,200.5 s of 30", "took 7 s of 30", "took … s of 30"),
        ("no file '/tmp/ab/x'", "no file 'C:\\work\\y'", "no file '…'"),
        ("cannot read notes.txt", "cannot read data.json", "cannot read …"),
        ("at http://127.0.0.1:81/v1: refused", "at http://127.0.0.1:9/v1: refused", "at …: refused"),
        ("no gold for red apple", "no gold for pear", "no gold for …"),
        ("no image vf-7", "no image vf-pear", "no image …"),
        ("the pear is gone", "the pear is gone", "the pear is gone"),
    ],
)
def test_one_cause_keeps_what_its_errors_share(first, second, cause):
    assert causes_of([("red apple", first), ("pear", second)]) == [cause, cause]


@pytest.mark.parametrize(
    "lines",
    [
        ["HTTP 401: wrong key", "HTTP 429: slow down"],
        ["provider error: timed out", "judge error: timed out"],
        ["openai.RateLimitError", "httpx.ConnectError"],
        ["KeyError: 'answer'", "KeyError: 'question'"],
    ],
)
def test_other_words_are_another_cause(lines):
    assert causes_of(list(zip("ab", lines, strict=True))) == lines


def test_the_order_of_the_errors_plays_no_part():
    rng = random.Random(0)
    words = ["a", "b", "7", "x9", "/p/q", "…", ".", ":", " ", " ", "(", "\\", "-"]
    for _ in range(200):
        errors = [(rng.choice("ab("), "".join(rng.choices(words, k=rng.randrange(5)))) for _ in range(12)]
        causes = causes_of(errors)
        assert causes_of(errors[::-1]) == causes[::-1]
