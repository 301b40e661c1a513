"""The rewards of the formats declare a version, so their source can be edited without refusing a baseline."""

from importlib import import_module

import pytest

import pytest_vf as vf
from pytest_vf.formats.frameworks import ScoredWhilePlayed, with_range
from pytest_vf.tasks.fingerprint import reward_inputs
from pytest_vf.tasks.former.scorer import reward_code
from pytest_vf.tasks.hooks import hooks_of
from pytest_vf.tasks.marks import versioned


@pytest.mark.parametrize(
    ("module", "name", "stored"),
    [
        ("harbor.harbor_task", "HarborTask", {"reward": "ee9b2d8b6ae3afc7"}),
        ("nemo_gym.row_tasks", "Row", {"reward": "5d3017234d3c6e63"}),
        ("frameworks", "ScoredWhilePlayed", {"reward": "f4085ea12127c0b6"}),
        ("lm_eval", "Document", {"reward": "4835c6e04bb80bc3"}),
        ("openenv", "Game", {"reward": "31ba8c283b73fb93"}),
        ("reasoning_gym", "Puzzle", {"reward": "77aa7de0c621ba0e"}),
        ("textarena", "Game", {"reward": "69b55d724bb5ffec"}),
    ],
)
def test_the_first_version_of_a_formats_reward_matches_what_format_1_stored(module, name, stored):
    task = getattr(import_module(f"pytest_vf.formats.{module}"), name)
    assert reward_code([hooks_of(task)]) == stored


def test_so_does_that_of_a_weighted_sum():
    assert reward_code([hooks_of(with_range(ScoredWhilePlayed, (1, 2)))]) == {"reward": "fa8fb557815090ce"}


def fingerprints(version, function, **fields):
    class Graded(vf.Task):
        key: str = fields.get("key", "a")
        label: str = fields.get("label", "a")
        reward = vf.reward(versioned(version, reads=("key",))(function))

    return reward_inputs([(Graded(id="t"), hooks_of(Graded))]), reward_code([hooks_of(Graded)])


def test_a_version_and_what_it_says_it_reads_count_in_place_of_the_source():
    first = fingerprints("harbor 1", lambda self: 0)
    assert fingerprints("harbor 1", lambda self: self.label, label="b") == first
    assert fingerprints("harbor 1", lambda self: 0, key="b")[0] != first[0]
    second = fingerprints("harbor 2", lambda self: 0)
    assert second[0] != first[0]
    assert second[1] != first[1]
