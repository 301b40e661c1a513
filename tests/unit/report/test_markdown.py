import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.summary import Example
from pytest_vf.report.markdown import COMMENT_MARK, comment
from pytest_vf.verdict.cell import gated_cells
from support.cells import cell_with, judged, scores_of

PIECES = [
    *"|\n\r`\\<>&*_~#-=$ \t\u2028",
    "@me",
    "![a](http://b/c.png)",
    "<img src=x>",
    "www.a.org",
    "#12",
    "GH-3",
    "```",
]
_OURS = {"table", "thead", "tbody", "tr", "th", "td", "p", "h2", "ul", "li", "strong", "em", "code"}


def comment_with(text, tasks=40, cells=1):
    named = [
        {f"{text}{task}": scores_of("same", *row) for task in range(tasks)} for row in ([0] * 21, [1] * 9)
    ]
    new, old = ([cell_with(scores, taskset=f"{text}{n}") for n in range(cells)] for scores in named)
    summary = judged(new, old, confirm=True)
    gated = gated_cells(new, summary.ledger, {"old": Baseline(cells=old)})
    for gate in (gate for gate in summary.gates if gate.broken_tasks):
        texts = dict.fromkeys(("old_output", "new_output", "reason"), f"{text}.")
        gate.examples = [Example(task=task, **texts) for task in gate.broken_tasks[:50]]
    return comment(summary, gated)


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
@example("a | b\n\n# @everyone <!-- ![x](https://e.org/x.png) \\")
def test_text_cannot_break_a_table_mention_a_user_or_load_an_image(text):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(comment_with(text, tasks=2))
    html = html.removeprefix(COMMENT_MARK)
    assert set(re.findall(r"<([!\w]+)", html)) <= _OURS
    first = html.partition("</table>")[0]
    rows = [re.findall("<td>(.*)</td>", row) for row in first.split("<tr>")[2:]]
    assert [(len(row), row[1], len(set(row[2:]))) for row in rows] == [(5, "new -&gt; -", 1)] * 2
    assert not re.search(r"@\w|://|www\.|#\d|GH-\d", re.sub("<code>.*?</code>", "", html))


def test_a_name_is_a_code_span_and_needs_no_entity():
    text = comment_with("test_bot[late]", tasks=1)
    assert "1 case broke: `test_bot[late]0`." in text
    assert "| `test_bot[late]0` | new -> - |" in text


def test_a_comment_fits_and_keeps_each_of_its_parts():
    text = comment_with("\U0001f600<" * 150, tasks=300, cells=40)
    assert len(text.encode()) < 65_536
    for part in (
        COMMENT_MARK,
        "**FAIL**",
        "| old output |",
        "| before | after |",
        "**REGRESSED**",
        "more than fits",
    ):
        assert part in text
