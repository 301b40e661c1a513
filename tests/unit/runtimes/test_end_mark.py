from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from pytest_vf_runtimes.docker.end_mark import EndMark

OUTPUT = st.lists(st.sampled_from([b"\036", b"a", b"ab", b"\n", b"\036ab"])).map(b"".join)


@given(OUTPUT, OUTPUT, st.lists(st.integers(0, 40)))
def test_the_mark_is_found_and_the_output_is_whole_however_they_are_split(before, after, cuts):
    mark = EndMark("abc")
    sent = before + b"\036abc" + after
    pieces = [sent[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert b"".join(map(mark.without_it, pieces)) == before + after
    assert mark.was_seen


def test_output_is_not_held_back_and_half_a_mark_is_none():
    mark = EndMark("abc")
    assert [mark.without_it(piece) for piece in (b"ready> ", b"x\036ab")] == [b"ready> ", b"x"]
    assert not mark.was_seen
