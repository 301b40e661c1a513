import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pytest_vf.records import wire
from pytest_vf.records.episode import Episode, TaskRecord
from pytest_vf.records.folder import to_line
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import PER_TOKEN, Node, Trace

floats = st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5)
tensors = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
)


@given(floats, tensors, st.text(st.characters(exclude_categories=())), st.integers(-(10**30), 10**30))
def test_the_wire_is_exact_and_json_is_close(values, pixels, text, number):
    fields = {
        "token_ids": [2**40] * len(values),
        "mask": [True] * len(values),
        **dict.fromkeys(PER_TOKEN, values),
    }
    node = Node(
        parent=None,
        sampled=True,
        message=Message(role="assistant", content=text),
        tensors={"p": pixels.T},
        **fields,
    )
    axes = {"taskset": "T", "model": "m", "harness": "h", "runtime": "r", "variant": None, "rollout": 0}
    episode = Episode(
        **axes, task=TaskRecord(id="t", hash="h", data={"n": number}), traces=[Trace(nodes=[node])]
    )
    back = wire.from_wire(wire.unpack(packed := wire.pack(wire.to_wire(episode))))
    assert wire.pack(wire.to_wire(back)) == packed
    assert back.model_dump() == episode.model_dump()
    found = back.traces[0].nodes[0].tensors["p"]
    assert (found.dtype, found.shape, found.tobytes()) == (pixels.dtype, pixels.T.shape, pixels.T.tobytes())
    [stored] = json.loads(to_line(episode))["traces"][0]["nodes"]
    assert "tensors" not in stored
    assert all(stored[name] == pytest.approx(values, abs=1e-4) for name in PER_TOKEN)


def test_an_array_of_objects_is_refused():
    with pytest.raises(TypeError, match="numbers"):
        wire.pack(np.array([object()]))
