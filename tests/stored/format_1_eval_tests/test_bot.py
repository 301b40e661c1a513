import pytest
from app import answer

pytestmark = pytest.mark.vf_eval
TOPICS = ["refund", "delivery"]


def topic_of(text):
    return text.split()[0]


@pytest.mark.parametrize("letter", [f"{topic} {'please ' * 15}" for topic in TOPICS])
def test_letter(letter):
    assert topic_of(answer(letter)) == topic_of(letter)


@pytest.mark.parametrize("case", [{"question": "warranty"}], ids=["case1"])
def test_row(case, score):
    score("brief", 0.8 if answer(case["question"]) == "warranty" else 0.1)


def test_plain():
    assert answer("hello") == "hello"
