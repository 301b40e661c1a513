"""An eval test's id does not depend on its place among the cases."""

import re

import pytest

SOURCE = """
import pytest
ROWS = {rows}
def long(text): return text * 200

{decorators}
def test_it({arguments}): ...
"""
MARKED = "@pytest.mark.vf_eval\n"
LATE_MARKER = """
import pytest
def pytest_collection_modifyitems(items):
    for item in items: item.add_marker(pytest.mark.vf_eval)
"""
# The test's decorators, its arguments, and the pattern of its ids.
FORMS = {
    "long strings": (MARKED + "@pytest.mark.parametrize('q', map(long, ROWS))", "q", "q_[0-9a-f]{8}"),
    "dicts": (MARKED + "@pytest.mark.parametrize('q', [{'a': r} for r in ROWS])", "q", "q_[0-9a-f]{8}"),
    "a long string beside a short one": (
        MARKED + "@pytest.mark.parametrize('q, fact', [(long(r), 'q1') for r in ROWS])",
        "q, fact",
        "q_[0-9a-f]{8}-q1",
    ),
    "two decorators and rollouts": (
        "@pytest.mark.vf_eval(rollouts=2)\n@pytest.mark.parametrize('q', [[r] for r in ROWS])\n"
        "@pytest.mark.parametrize('n', [1])",
        "q, n",
        "1-q_[0-9a-f]{8}",
    ),
    "a fixture's parameters": (
        "@pytest.fixture(params=[long(r) for r in ROWS])\ndef q(request): return request.param\n" + MARKED,
        "q",
        "q_[0-9a-f]{8}",
    ),
    "one id for several cases": (
        MARKED + "@pytest.mark.parametrize('q', ROWS, ids=lambda r: 'refund')",
        "q",
        "refund_[0-9a-f]{8}",
    ),
    "own ids that look numbered": (
        MARKED + "@pytest.mark.parametrize('q', [[r] for r in ROWS], ids=[f'q{ord(r)}' for r in ROWS])",
        "q",
        r"q\d+",
    ),
    "a marker from a hook": ("@pytest.mark.parametrize('q', [long(r) for r in ROWS])", "q", "q_[0-9a-f]{8}"),
}


@pytest.mark.parametrize(("decorators", "arguments", "pattern"), FORMS.values(), ids=list(FORMS))
def test_a_new_row_at_the_top_renames_no_case(project, decorators, arguments, pattern):
    project.write("pytest.ini", "[pytest]\nfilterwarnings = ignore")
    if "vf_eval" not in decorators:
        project.write("conftest.py", LATE_MARKER)
    hashes = []
    for rows in (["a", "b"], ["c", "a", "b"]):
        project.write(
            "test_it.py", SOURCE.format(rows=rows, decorators=decorators.strip(), arguments=arguments)
        )
        hashes.append({task: scores["hash"] for task, scores in project.run().cell["scores"].items()})
    assert hashes[0].items() < hashes[1].items()
    # Before 9.1, pytest spells a long string out.
    spelt_out = pytest.version_tuple < (9, 1) and "long" in decorators
    assert spelt_out or all(re.fullmatch(rf"test_it\[{pattern}\]", task) for task in hashes[1])


@pytest.mark.parametrize(("ids", "code"), [("", 1), (", ids=['first', 'second']", 0)])
def test_a_new_column_unpairs_only_ids_from_values_and_the_message_advises_ids(project, ids, code):
    source = (
        "import pytest\n@pytest.mark.vf_eval\n@pytest.mark.parametrize('case', {}{})\ndef test_it(case): ..."
    )
    project.write("test_it.py", source.format([{"q": 1}, {"q": 2}], ids))
    project.run("--vf-accept")
    project.write("test_it.py", source.format([{"q": 1, "by": "a"}, {"q": 2, "by": "b"}], ids))
    verdict = project.run("--vf-baseline=baseline.json", code=code).verdict
    assert ("Name the cases with ids=" if code else "2 edited since the baseline") in verdict
