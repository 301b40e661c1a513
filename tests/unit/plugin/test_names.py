import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.plugin.collect.markers import names_in
from pytest_vf.run.nodeids import EpisodeId, readings

pieces = st.lists(
    st.sampled_from(["a", "-", "-r1", "+", "%", "\\", "\xe9", "]", "::", "-docker-null"]), min_size=1
)
names = pieces.map("".join)


@given(names, st.none() | names, st.none() | names, st.none() | st.integers(0, 20))
def test_an_id_reads_back(task, model, variant, rollout):
    text = str(EpisodeId(task, "docker", "null", model, variant, rollout))
    found = [
        (r.task, r.model, r.variant, r.rollout or 0) for r in readings(text, ["docker"], ["null", "nul"])
    ]
    assert (task, model, variant, rollout or 0) in found
    assert text.encode("unicode_escape").decode() == text


@pytest.mark.parametrize(
    ("expression", "plain"),
    [
        ("docker and codex", ["docker", "codex"]),
        ("not subprocess and bash", ["bash"]),
        ("not(a or (b and c)) or d", ["d"]),
        ("(a or not b)and(nothing)", ["a", "nothing"]),
        ("device(name='not x)') or order", ["device", "order"]),
    ],
)
def test_names_outside_not(expression, plain):
    assert [name for name, negated in names_in(expression) if not negated] == plain
