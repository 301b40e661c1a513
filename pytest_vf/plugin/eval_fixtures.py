"""The fixtures of an eval test. A project's own fixture of the same name wins, as usual."""

from typing import Any

import pytest

EPISODE = pytest.StashKey[Any]()
NAMES = ("trace", "score", "metric", "attach", "judge", "simulated_user")


@pytest.fixture
def trace(request: pytest.FixtureRequest) -> Any:
    """The model calls that the app has made so far in this eval test (pytest-vf)."""
    return _episode_of(request).trace


@pytest.fixture
def score(request: pytest.FixtureRequest) -> Any:
    """`score(name, value, reason=None)` records a further reward of this eval test (pytest-vf)."""
    return _episode_of(request).add_score


@pytest.fixture
def metric(request: pytest.FixtureRequest) -> Any:
    """`metric(name, value)` records a number or a label that is no part of the reward (pytest-vf)."""
    return _episode_of(request).add_metric


@pytest.fixture
def attach(request: pytest.FixtureRequest) -> Any:
    """`attach(name, data)` keeps a file with this eval test's episode, in the run's folder (pytest-vf)."""
    return _episode_of(request).episode.attach


@pytest.fixture
def judge(request: pytest.FixtureRequest) -> Any:
    """The grader of this eval test, for `vf.judges` and `judge.capture()` (pytest-vf)."""
    return _episode_of(request).judge


@pytest.fixture
def simulated_user(request: pytest.FixtureRequest) -> Any:
    """`simulated_user(app, persona, max_turns=10)` has a model talk with `app(messages)` (pytest-vf)."""
    return _episode_of(request).simulated_user


@pytest.fixture(scope="session")
def model_env(pytestconfig: pytest.Config) -> dict[str, str]:
    """The variables that send a container's model calls through the gateway (pytest-vf)."""
    from pytest_vf.plugin.services import Services

    return Services.of(pytestconfig).variables()


def _episode_of(request: pytest.FixtureRequest) -> Any:
    if EPISODE in request.node.stash:
        return request.node.stash[EPISODE]
    if request.node.get_closest_marker("vf_eval"):
        pytest.skip("no episode is being played")  # as under --setup-only
    pytest.fail(
        f"The fixture {request.fixturename!r} is for tests marked with @pytest.mark.vf_eval.", pytrace=False
    )
