"""Fixtures last while their episodes play, and async ones work in async hooks."""

import os

import pytest

SEES_IT = """
@vf.metric
def stage(self):
    import os
    return os.environ.get("STAGE") == "test"
"""
AUTOUSE = {
    "monkeypatch": """
        @pytest.fixture(autouse=True)
        def stage(monkeypatch, tmp_path):
            monkeypatch.setenv("STAGE", "test")
    """,
    "mock": """
        @pytest.fixture(autouse=True, scope="class")
        def stage():
            with mock.patch.dict(os.environ, STAGE="test"):
                yield
    """,
    "request": """
        @pytest.fixture(autouse=True, scope="module")
        def stage(request):
            if not request.node.get_closest_marker("live"):
                os.environ["STAGE"] = "test"
                request.addfinalizer(lambda: os.environ.pop("STAGE"))
    """,
    "async": """
        @pytest.fixture(autouse=True)
        async def stage(monkeypatch):
            monkeypatch.setenv("STAGE", "test")
    """,
}


def conftest(project, body, folder="."):
    project.write(
        f"{folder}/conftest.py", f"        import os, pytest\n        from unittest import mock{body}"
    )


@pytest.mark.parametrize(("way", "workers"), [*((way, "0") for way in AUTOUSE), ("monkeypatch", "2")])
def test_every_episode_sees_an_autouse_fixture_and_they_still_overlap(project, model, way, workers):
    project.echoes(100, task=SEES_IT, name="a/taskset.py")
    project.echoes(20, task=SEES_IT, taskset="name: str = 'Outside'", name="b/taskset.py")
    conftest(project, AUTOUSE[way], "a")
    model.latency = 0.2
    run = project.run(*model.flags, "-n", workers)
    assert [cell["metrics"]["stage"] for cell in run.summary["cells"]] == [1, 0]
    assert model.peak > 20


def test_a_fixture_that_reads_a_tags_mark_acts_on_that_tag_alone(project, model):
    path = project.echoes(6, task=SEES_IT)
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n), tags=['live'] * (n in (2, 3))"))
    conftest(project, AUTOUSE["request"].replace("live", "tag_live").replace("module", "function"))
    seen = {name: episode["metrics"]["stage"] for name, episode in project.run(*model.flags).by_task.items()}
    assert seen == {f"t{n}": n not in (2, 3) for n in range(6)}


def test_a_fixture_that_looks_at_its_item_runs_for_each_episode(project, model):
    project.echoes(5, task="@vf.metric\ndef own(self): return self.id in __import__('os').environ['ITEM']")
    conftest(
        project,
        """
        @pytest.fixture(autouse=True)
        def item_name(request, monkeypatch):
            monkeypatch.setenv("ITEM", request.node.name)
        """,
    )
    run = project.run(*model.flags)
    assert (run.cell["metrics"], model.peak) == ({"own": 1}, 1)
    assert "plays one episode at a time, since the fixture 'item_name'" in run.out


def test_an_error_in_a_shared_fixtures_teardown_fails_the_run(project, model):
    project.echoes(5)
    conftest(
        project,
        """
        @pytest.fixture(autouse=True)
        def leak():
            yield
            raise OSError("left open")
        """,
    )
    run = project.run(*model.flags, code=1)
    assert (run.cell["solved"], "1 error" in run.out.splitlines()[-1], "left open" in run.out) == (
        5,
        True,
        True,
    )


ASYNC_CLIENT = """
import asyncio, pathlib, aiohttp, pytest, pytest_asyncio

@{decorator}
async def http():
    async with aiohttp.ClientSession() as session, asyncio.TaskGroup():
        yield session
    with pathlib.Path("closed").open("a") as closed:
        closed.write("x")

@pytest.fixture(scope="session")
def status_of(http):
    async def get():
        async with http.get("{url}") as reply:
            return reply.status
    return get
"""


@pytest.mark.parametrize(
    ("mode", "decorator"),
    [
        ("strict", "pytest_asyncio.fixture(scope='session', loop_scope='session')"),
        ("auto", "pytest.fixture(scope='session')"),
    ],
)
def test_an_async_fixture_works_in_an_async_reward_and_in_ordinary_tests(
    project, model, monkeypatch, mode, decorator
):
    monkeypatch.setenv("PYTEST_ADDOPTS", os.environ["PYTEST_ADDOPTS"].replace("-p no:asyncio", ""))
    project.echoes(8, task="@vf.reward\nasync def reached(self, status_of): return await status_of() == 404")
    project.write("conftest.py", ASYNC_CLIENT.format(decorator=decorator, url=model.url))
    project.write(
        "test_plain.py",
        """
        import pytest
        @pytest.mark.asyncio(loop_scope="session")
        async def test_it(status_of): assert await status_of() == 404
        """,
    )
    run = project.run(*model.flags, f"--asyncio-mode={mode}")
    assert (run.cell["mean"], "1 passed" in run.out, (project.path / "closed").read_text()) == (2, True, "xx")


def test_an_async_fixture_that_raises_is_an_error(project, model):
    project.echoes(2, task="def setup(self, pool): ...")
    conftest(
        project,
        """
        @pytest.fixture(scope="session")
        async def pool():
            raise OSError("no database")
            yield
        """,
    )
    run = project.run(*model.flags, code=1)
    assert ["no database" in episode["error"]["message"] for episode in run.episodes] == [True, True]
