import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.grading.scoring import same_choice, same_number, same_text


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("First 3, then 4.\n#### 12\nThat took 2 steps.", "12"),
        ("#### 5\nWait, no.\n#### 6", "6"),
        ("3 boxes of 4 make 12 eggs.\nA: 12", 12),
        (r"So we get \boxed{4{,}500}.", "4500"),
        (r"\boxed{\dfrac{1}{8}}", "0.125"),
        (r"\boxed{31 \text{ cm}^2}", "31"),
        ("She owes $1,200.00 in all.", "1,200"),
        ("**Final answer: 19**, in 2 steps", "19"),
        ("It cools to \u221212 by dawn", "-12"),
        ("The loss is -$5", "-5"),
        ("Pages 10-15", "15"),
        ("The answer is 6 * 7 = 42.", "42"),
        ("The answer is 2 1/2 hours", "2.5"),
        ("about 1.2 million", "1200000"),
        ("The area is 20 m^2", "20"),
        ("<think>It is 3.</think>It is 4.", "4"),
        ("#### 1. Find the total\nThe total is 8.", "8"),
    ],
)
def test_the_same_number(reply, answer):
    assert same_number(reply, answer)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("The answer is 120", "12"),
        ("The answer is 1.2", "12"),
        ("The answer is 4", "-4"),
        ("The answer is 3 or 4", "3"),
        (r"\boxed{2\sqrt{3}}", "2"),
        ("<think>surely 8", "8"),
        ("#### 8\nOr rather:\n#### 9", "8"),
        ("No idea.", "0"),
        ("", "0"),
        ("1/0", "1"),
        ("9" * 100_000, "9"),
    ],
    ids=lambda text: text[:30],
)
def test_another_number(reply, answer):
    assert not same_number(reply, answer)


@pytest.mark.parametrize(
    "answer",
    ["three", "(3)", "($3)", "3-", "- 3", "#DIV/0!", r"\sqrt{3}", "√3", r"3\pi", "3pi", "x/3", "x < 3", "3²"],
)
def test_a_gold_answer_that_is_no_plain_number_is_an_error(answer):
    with pytest.raises(ValueError, match="not one number"):
        same_number("3", answer)


@pytest.mark.parametrize(
    "answer",
    [
        "$3",
        "3 km/h",
        "3 (apples)",
        "x = 3",
        "#### 3",
        r"\boxed{3}",
        r"3^\circ",
        "3 cm²",
        "6/2",
        "0.3e1",
        "3 pies",
    ],
)
def test_a_gold_answer_may_have_marks_and_units(answer):
    assert same_number("3", answer)


@pytest.mark.parametrize("reply", [r"The answer is \sqrt{3}", "It is sqrt(3).", r"\boxed{sqrt(3)}", "√3"])
def test_a_root_is_not_the_number_under_it(reply):
    assert not same_number(reply, 3)


@given(
    st.integers(-(10**9), 10**9),
    st.sampled_from(["{}", "{:,}", "{}.00", "{:,}.0"]),
    st.sampled_from(
        ["{}", "So 2 + 2.\n#### {}", "The answer is {}.", "We get \\boxed{{{}}} in 3 steps", "({})"]
    ),
)
def test_a_number_is_found_however_it_is_written(number, spelling, sentence):
    reply = sentence.format(spelling.format(number))
    assert same_number(reply, number)
    assert not same_number(reply, number + 1)


@given(st.text("0123456789.,/-+e^ $#{}\\boxedfrac:A\n"))
def test_no_reply_has_two_answers_or_crashes_the_reader(reply):
    assert sum(same_number(reply, number) for number in (-1, 0, 1, 2, 10)) <= 1


@pytest.mark.parametrize(
    ("reply", "choice"),
    [
        ("B", "B"),
        ("(c)", "C"),
        ("B) the moon", "B"),
        ("A is tempting, but the answer is **D**.", "D"),
        ("A cat sat.\nAnswer: C", "C"),
        (r"\boxed{\text{A}}", "A"),
        ("The answer is a planet.", None),
        ("A cat sat on the mat.", None),
        ("Answer: A or B", None),
        ("A. no\nB. maybe\nC. no", None),
        ("", None),
    ],
)
def test_a_reply_chooses_one_letter_at_most(reply, choice):
    assert [letter for letter in "ABCD" if same_choice(reply, letter)] == ([choice] if choice else [])


def test_exact_text():
    assert same_text(" Cafe\u0301\n", "Caf\xe9")
    assert same_text("PARIS", "Paris", ignore_case=True)
    assert not same_text("PARIS", "Paris")
    assert not same_text("not Paris", "Paris")
