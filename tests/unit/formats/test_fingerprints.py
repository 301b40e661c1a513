"""A baseline holds a fingerprint of each reward's code. Editing a format's reward would refuse them all."""

from importlib import import_module

import pytest

from pytest_vf.tasks.fingerprint import reward_code
from pytest_vf.tasks.hooks import hooks_of


@pytest.mark.parametrize(
    ("module", "name", "stored"),
    [
        ("harbor.task", "HarborTask", {"reward": "ee9b2d8b6ae3afc7"}),
        ("nemo_gym.rows", "Row", {"reward": "5d3017234d3c6e63"}),
        ("skills", "Case", {"assertions_met": "cc4004a95f452f13"}),
        ("frameworks", "ScoredWhilePlayed", {"reward": "f4085ea12127c0b6"}),
        ("lm_eval", "Document", {"reward": "4835c6e04bb80bc3"}),
        ("openenv", "Game", {"reward": "31ba8c283b73fb93"}),
        ("reasoning_gym", "Puzzle", {"reward": "77aa7de0c621ba0e"}),
        ("textarena", "Game", {"reward": "69b55d724bb5ffec"}),
    ],
)
def test_the_rewards_of_a_format_keep_their_fingerprints(module, name, stored):
    task = getattr(import_module(f"pytest_vf.formats.{module}"), name)
    assert reward_code([hooks_of(task)]) == stored
