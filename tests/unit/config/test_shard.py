"""How `--vf-shard` is read, and what falls into a shard."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.config.shard import Shard
from pytest_vf.config.sources import read_layers
from pytest_vf.errors import ConfigError


@given(st.integers(1, 40), st.lists(st.text(), max_size=2))
def test_everything_is_in_exactly_one_shard(total, names):
    shards = [Shard.parse(f"{number}/{total}") for number in range(1, total + 1)]
    assert sum(shard.holds(*names) for shard in shards) == 1


def test_the_split_never_changes():
    assert [f"t{n}" for n in range(30) if Shard(1, 3).holds("Problems", f"t{n}")] == [
        "t2",
        "t3",
        "t10",
        "t11",
        "t14",
        "t15",
        "t17",
        "t20",
        "t23",
        "t24",
        "t26",
        "t28",
    ]


@pytest.mark.parametrize("text", ["0/3", "4/3", "1/0", "1", "1/3/5", "-1/3", "a/b", "1/99999999", "1.0/3"])
def test_a_wrong_shard_is_refused(text):
    with pytest.raises(ConfigError, match="must be I/N"):
        read_layers({"shard": text}, {}, None)
