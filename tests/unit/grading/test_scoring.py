import json
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.grading.scoring import same_choice, same_number, same_text, text_after
from support.project import DATA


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
        ("◁think▷The answer is 3.◁/think▷I count 4.", "4"),
        ("<|channel|>analysis<|message|>Answer: 3<|end|><|channel|>final<|message|>4", "4"),
        ("The answer is 7¼ cups", "7.25"),
        ("⅜", "0.375"),
        ("الإجابة هي ٤٢", "42"),
        ("उत्तर है २७", "27"),
        ("Es sind 1.234,5 Liter.", "1234.5"),
        ("CHF 45'000", "45000"),
        ("Ответ: 8\u202f250, за 2 дня", "8250"),
        ("12,34,567 people", "1234567"),
        (r"\boxed{6}, in a \boxed{ }", "6"),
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
        ("The answer is 7¼ cups", "7"),
        ("Il y a 8 250 places.", "250"),
        ("Il y a 8 250 places.", "8"),
        ("1,23,4", "4"),
        (r"\boxed{x^2}", "2"),
        (r"\boxed{5i}", "5"),
        (r"\boxed{5!}", "5"),
        (r"\boxed{3x}", "3"),
        (r"\boxed{x > 3}", "3"),
        (r"\boxed{3} or \boxed{4}", "4"),
        ("[THINK]The answer is 8.[/THINK]No idea.", "8"),
        ("9" * 100_000, "9"),
    ],
    ids=lambda text: text[:30],
)
def test_another_number(reply, answer):
    assert not same_number(reply, answer)


@pytest.mark.parametrize(
    "answer",
    [
        "three",
        "(3)",
        "($3)",
        "3-",
        "- 3",
        "#DIV/0!",
        r"\sqrt{3}",
        "√3",
        r"3\pi",
        "3pi",
        "x/3",
        "x < 3",
        "3²",
        "y=-2x",
    ],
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
        (r"So $\boxed B$.", "B"),
        ("Answer: 'B'", "B"),
        ("Answer: B, (i) and (ii)", "B"),
        ("The answer is a planet.", None),
        ("A cat sat on the mat.", None),
        ("Answer: A or B", None),
        ("The answer is \\(\\textbf{(B)}\\)", "B"),
        ("## Answer\n\nD", "D"),
        ("La respuesta correcta es la opción C.", "C"),
        ("Ответ: B", "B"),
        ("정답은 D", "D"),
        ("Answer: B, because A is too small.", "B"),
        ("Answer: (A) / (C)", None),
        ("Answer: **B** and also **C**", None),
        ("Antwort: A oder B", None),
        ("Answer: A triangle", None),
        (r"\boxed{C = 2r}", None),
        ("Answer: B-cells", None),
        ("A. no\nB. maybe\nC. no", None),
        ("", None),
    ],
)
def test_a_reply_chooses_one_letter_at_most(reply, choice):
    assert [letter for letter in "ABCD" if same_choice(reply, letter)] == ([choice] if choice else [])


def letters_chosen_by(reply):
    return "".join(letter for letter in ascii_uppercase if same_choice(reply, letter))


FORMULAS = [
    "I R = V",
    "I R",
    r"I\,R = V",
    r"I \cdot R = V",
    r"I \times R",
    "I * R = V",
    "V/R = I",
    "V / R",
    "V/2",
    "V - E",
    "K + U",
    "F = ma",
    r"\mathbf{F} = m\mathbf{a}",
    r"\text{F} = ma",
    r"\vec{F} = 0",
    "P dV",
    r"R \ln 2",
    r"A \sin x",
    r"E \approx 3",
    r"P \propto T",
    "T ≥ 0",
    "I^2 R",
    "I_0",
    "V_{out}",
    "P(x)",
    "P(A|B)",
    "(I)(R) = V",
    "(V - E)/R",
    "A, C > 0",
    "N m",
    "N.m",
    "N!",
    "f'",
    "H2O",
    "C-H",
    r"\text{I think so}",
    r"\text{T cells}",
    r"5 \text{ A}",
    "",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_in_a_box_is_no_choice(formula):
    box = rf"\boxed{{{formula}}}"
    assert letters_chosen_by(f"The answer is (B), as {box}.") == "B"
    assert letters_chosen_by(f"${box}$\n\nB") == "B"
    assert letters_chosen_by(f"The answer is ${box}$.") == ""


@pytest.mark.parametrize(
    "words",
    [
        "I R = V",
        r"$I \cdot R$",
        "I × R",
        "I * R",
        "V/R = I",
        "V/2",
        r"\(\mathbf{F} = ma\)",
        "E ≈ 3",
        "V_0",
        "P(x)",
        "I think so",
        "I'm sure",
        "A triangle",
        "U.S. law",
        "X-rays",
        "C#",
    ],
)
def test_a_letter_that_begins_a_formula_or_a_phrase_is_no_choice(words):
    assert letters_chosen_by(f"The answer is {words}.") == ""
    assert letters_chosen_by(f"Answer: B\nIn short, the answer is {words}.") == "B"
    assert letters_chosen_by(f"The answer is (B), and {words}.") == "B"


@pytest.mark.parametrize(
    "sentence", [r"\boxed{%s}", r"So $\boxed{ %s }$.", "Answer: %s", "<answer>%s</answer>"]
)
@pytest.mark.parametrize(
    "choice",
    [
        "I",
        "I.",
        "(I)",
        "(i)",
        "**I**",
        "[I]",
        "Option I",
        r"\text{I}",
        r"\textbf{(I)}\ 42",
        r"\textbf{\text{I}}",
        r"\text{(I) } V = I R",
        r"\text{I. Copper}",
        r"I: \frac{1}{2}",
        r"I \text{ (copper)}",
        r"I \quad \text{Copper}",
        "I - copper",
        "(I) -5",
    ],
)
def test_the_last_choice_counts_however_it_is_written(sentence, choice):
    assert letters_chosen_by(f"The answer is B. No, wait.\n{sentence % choice}") == "I"


@pytest.mark.parametrize(
    "hedge",
    [
        r"\boxed{B, D}",
        r"\boxed{B \text{ or } D}",
        r"\boxed{(B), (D)}",
        r"\boxed{B} or \boxed{D}",
        r"\boxed{D}, \boxed{B}, \boxed{B}",
        "Answer: B or B or D",
        "Answer: B/D",
        "Answer: B D",
        "Answer: (b) or (d)",
        "Answer: B (tin), or maybe D",
        "Answer: (B) tin or (D) zinc",
        "答案是B或D",
    ],
)
def test_a_hedge_takes_back_an_earlier_choice(hedge):
    assert letters_chosen_by(f"The answer is B. On second thought:\n{hedge}") == ""


def test_exact_text():
    assert same_text(" Cafe\u0301\n", "Caf\xe9")
    assert same_text("PARIS", "Paris", ignore_case=True)
    assert not same_text("PARIS", "Paris")
    assert not same_text("not Paris", "Paris")


@pytest.mark.parametrize(
    ("reply", "first", "text"),
    [
        ("So the answer is False.", False, "False"),
        ("The ANSWER IS: **no**.\nThanks.", False, "no"),
        ("The answer is (A). No, the answer is (B).", False, "(B)"),
        ("The answer is 1.5.\nNo, the answer is 2.", True, "1.5"),
        ("The answer isn't known.", False, ""),
        ("<think>The answer is yes.</think>Unsure.", False, ""),
    ],
)
def test_the_text_after_a_marker(reply, first, text):
    assert text_after(reply, "answer is", first=first) == text


@pytest.mark.parametrize(
    "unit",
    [
        "9",
        "1,",
        "1 000",
        "A ",
        "*",
        " ",
        "#",
        "\n",
        "(",
        r"\boxed{",
        "answer is ",
        "<think>",
        r"\text{",
        r"\boxed{A}, ",
        "Answer: A, ",
    ],
)
def test_a_reply_that_repeats_itself_is_read_to_its_end(unit):
    reply = unit * (200_000 // len(unit))
    assert not same_number(reply, 7)
    assert not same_choice(reply, "D")
    assert text_after(reply, "finally") == ""


def test_the_collected_cases():
    files = sorted(DATA.parent.glob("cases/*.jsonl")) or pytest.skip("needs the collected cases")
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    for scorer in (same_choice, same_number, same_text):
        own = [row for row in rows if scorer.__name__ in row]
        assert own
        assert [row for row in own if scorer(row["reply"], row["answer"]) != row[scorer.__name__]] == []
