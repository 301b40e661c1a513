import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pytest_vf as vf


class Row(vf.Task):
    answer: str
    level: int = 0


def read(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return [(task.prompt, task.answer, task.level) for task in Row.from_file(path, prompt="question")]


CLEAN = [("Which agent?", "007", 1), ("Price, in full?", "1.10", 0)]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'question,answer,level\nWhich agent?,007,1\n"Price, in full?",1.10,\n'),
        (
            "a.csv",
            '\ufeffquestion,answer,level\r\nWhich agent?,007,1\r\n,,\r\n\r\n"Price, in full?",1.10\r\n',
        ),
        (
            "a.CSV",
            "My quiz;;\n\n Question ;ANSWER;Level;Notes\nWhich agent?;007;1;x\nPrice, in full?;1.10;;\n",
        ),
        ("a.csv", "sep=;\nquestion;answer;level\nWhich agent?;007;1\nPrice, in full?;1.10;\n"),
        ("a.tsv", "question\tanswer\tlevel\nWhich agent?\t007\t1.0E+00\nPrice, in full?\t1.10\t\n"),
        (
            "a.jsonl",
            '\ufeff{"question":"Which agent?","answer":"007","level":1}\r\n\r\n'
            '{"question":"Price, in full?","answer":1.10,"level":null}',
        ),
        (
            "a.json",
            '{"data":[{"question":"Which agent?","answer":"007","level":"1"},'
            '{"Question":"Price, in full?","answer":1.10}]}',
        ),
    ],
)
def test_files_as_people_save_them(tmp_path, name, data):
    assert read(tmp_path / name, data) == CLEAN


def test_parquet(tmp_path):
    import pyarrow.parquet

    rows = [dict(zip(("question", "answer", "level"), row, strict=True)) for row in CLEAN]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "b.parquet")
    assert read(tmp_path / "a.parquet", (tmp_path / "b.parquet").read_bytes()) == CLEAN


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", "question,answer\nq,a\nq, with a comma,a\n", "line 3: more cells than columns"),
        ("a.csv", 'question,answer\n"never closed,a\nq,a\n', "line 2: unexpected end of data"),
        ("a.csv", "questoin,answer\nq,a\n", "no column 'question'. Did you mean 'questoin'"),
        ("a.csv", "question,answer,answer\nq,a,b\n", "'answer' appears twice"),
        ("a.csv", "question,answer\nq,\n", "line 2: 'answer' is empty"),
        ("a.csv", "question,answer,level\nq,a,hard\n", "line 2: level: Input should be a valid integer"),
        ("a.csv", "question,answer\n\xe9,a\n".encode("cp1252"), "not UTF-8"),
        ("a.jsonl", '{"question":"q","answer":"a"}\n{"question":', "line 2, column 13: not valid JSON"),
        ("a.jsonl", '{"question":"q","answer":"a","answer":"b"}', "appears twice"),
        ("a.json", "[" * 100_000, "limit of 100 levels"),
        ("a.xlsx", "PK", "a task file ends in"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_bad_file_is_named_with_line_and_cause(tmp_path, name, data, message):
    with pytest.raises(vf.DataError, match=message) as caught:
        read(tmp_path / name, data)
    assert name in str(caught.value)


cells = st.text('ab ,;"\t\n\xe9\u2028', min_size=1).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_csv_and_jsonl(tmp_path, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("question", "answer"), *rows])
    lines = "\n".join(json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in rows)
    expected = [(*row, 0) for row in rows]
    assert read(tmp_path / "a.csv", text.getvalue()) == read(tmp_path / "a.jsonl", lines) == expected


def test_a_very_long_cell(tmp_path):
    assert read(tmp_path / "a.csv", f"question,answer\n{'x' * 500_000},a")[0][0] == "x" * 500_000


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.CSV.GZ"])
def test_packed_files(tmp_path, name):
    packed = gzip.compress(b'{"question": "q", "answer": "7"}' if "json" in name else b"question,answer\nq,7")
    assert read(tmp_path / name, packed) == [("q", "7", 0)]
    with pytest.raises(vf.DataError, match="not a whole gzip file"):
        read(tmp_path / name, packed[:-9])


def test_nan_is_refused_as_null_is(tmp_path):
    for missing in ("null", "NaN"):
        with pytest.raises(vf.DataError, match=r"line 1.*answer"):
            read(tmp_path / "a.jsonl", f'{{"question": "q", "answer": {missing}}}')
    with pytest.raises(ValueError, match="answer"):
        Row(answer=float("nan"))
    assert read(tmp_path / "a.jsonl", '{"question": "q", "answer": "NaN"}') == [("q", "NaN", 0)]


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        (str | list[str], '["NYC", "New York"]', ["NYC", "New York"]),
        (str | list[str], "['a', \"it's\"]", ["a", "it's"]),
        (str | list[str], "[0, 1)", "[0, 1)"),
        (str | list[str], "[1, 2]", "[1, 2]"),
        (list[str], "['a' 'b']", ["a", "b"]),
        (dict[str, bool | None], "{'a': True, 'b': None}", {"a": True, "b": None}),
        (int | str, "12", 12),
        (int | str, "012", "012"),
        (str, '["NYC"]', '["NYC"]'),
        (str | None, "['a']", "['a']"),
    ],
)
def test_a_cell_gives_what_json_would(tmp_path, kind, cell, value):
    class Typed(vf.Task):
        answer: kind

    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("prompt", "answer"), ("q", cell)])
    (tmp_path / "a.jsonl").write_text(json.dumps({"prompt": "q", "answer": value}))
    [of_csv], [of_json] = (Typed.from_file(tmp_path / name) for name in ("a.csv", "a.jsonl"))
    assert (of_csv.answer, of_csv) == (value, of_json)


class Priced(vf.Task):
    price: float
    count: int | None = None
    note: str = ""


def priced(path, text):
    path.write_text(text, encoding="utf-8")
    return [(task.price, task.count, task.note) for task in Priced.from_file(path)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("prompt;price;note\nA?;7,5;7,5", [(7.5, None, "7,5")]),
        ('prompt,price\nA?,"-7,5"', [(-7.5, None, "")]),
        ("prompt\tprice\nA?\t1,5E+03", [(1500, None, "")]),
        ("prompt;price;count\nA?;0,125;1.000\nB?;1.200;2", [(0.125, 1000, ""), (1200, 2, "")]),
        ("prompt;price\nA?;1,200\nB?;1.234,5", [(1.2, None, ""), (1234.5, None, "")]),
        ("prompt;price\nA?;1.200\nB?;7.5", [(1.2, None, ""), (7.5, None, "")]),
        ("prompt;price\nA?;1\u202f200,5\nB?;1'200.5", [(1200.5, None, "")] * 2),
        ('prompt,price,count\nA?,"1,234.5","1,200"', [(1234.5, 1200, "")]),
        ("prompt,price\nA?,1.200", [(1.2, None, "")]),
    ],
)
def test_numbers_as_each_locale_saves_them(tmp_path, rows, expected):
    assert priced(tmp_path / "a.csv", rows) == expected


@pytest.mark.parametrize(
    "rows",
    [
        "prompt;price\nA?;1.200",
        "prompt;price\nA?;1,200",
        "prompt;price;count\nA?;3;1.000",
        'prompt,price\nA?,"1,200"',
        "prompt;price\nA?;1,200\nB?;7,5\nC?;7.5",
    ],
)
def test_a_number_that_reads_in_two_ways_is_refused(tmp_path, rows):
    with pytest.raises(vf.DataError, match=r"line 2: '1[.,].00' in '\w+' could be 1"):
        priced(tmp_path / "a.csv", rows)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.booleans())
def test_any_amounts_in_german_or_english_form_are_read_exactly(tmp_path_factory, cents, german):
    written = [f"{amount / 100:,.2f}" for amount in cents]
    if german:
        written = [text.translate(str.maketrans(",.", ".,")) for text in written]
    rows = "prompt;price\n" + "".join(f"A?;{text}\n" for text in written)
    found = priced(tmp_path_factory.getbasetemp() / "amounts.csv", rows)
    assert [price for price, _, _ in found] == [amount / 100 for amount in cents]
