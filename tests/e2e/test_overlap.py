"""Generated suites give the same outcomes and records with overlap=True as without it."""

import asyncio
import os
import random
import re
import time
from textwrap import dedent, indent
from typing import NamedTuple
from xml.etree import ElementTree

import pytest

from support import apps


class Feature(NamedTuple):
    """A piece of a test module. Its test has the argument `case`, which the model echoes as `reply`."""

    body: str
    arguments: str = ""
    before: str = ""
    marks: str = ""
    methods: str | None = None
    """Puts the test in a class, with these other members."""
    is_async: bool = False
    inline_for: str | None = None
    """Words of the reason why it cannot overlap."""


def counter(scope):
    source = f"""
        MADE = []
        @pytest.fixture(scope="{scope}")
        def made():
            MADE.append(value := object())
            yield value
            MADE.remove(value)
    """
    return Feature("assert made in MADE", "made", source)


FEATURES = {
    "pass": Feature("assert reply == case"),
    "fail": Feature("assert reply != 'b'"),
    "crash": Feature("{'a': 1}[reply]"),
    "skip": Feature("if reply == 'a': pytest.skip()"),
    "skipif": Feature("assert 0", marks="@pytest.mark.skipif(True, reason='no')"),
    "xfail": Feature("assert reply == 'a'", marks="@pytest.mark.xfail(strict=True)"),
    "scores": Feature("score('is_a', reply == 'a'); metric('said', reply)", "score, metric"),
    "an own mark": Feature("assert reply == case", marks="@pytest.mark.slow"),
    "a warning": Feature("warnings.warn(reply)"),
    "async": Feature("await asyncio.sleep(0); assert reply != 'c'", is_async=True),
    "tmp_path": Feature("(tmp_path / 'own').mkdir()", "tmp_path"),
    **{f"scope {scope}": counter(scope) for scope in ("function", "class", "module", "package", "session")},
    "class scope in a class": counter("class")._replace(methods=""),
    "a fresh fixture": Feature(
        "items.append(1); assert items == [1]", "items", "@pytest.fixture\ndef items(): return []"
    ),
    "a fixture that fails": Feature("...", "down", "@pytest.fixture\ndef down(): raise OSError('down')"),
    "a teardown that fails": Feature("...", "leak", "@pytest.fixture\ndef leak(): yield; raise OSError"),
    "a fixture by name": Feature(
        "named.append(1); assert named == [1]",
        "named",
        """
        @pytest.fixture
        def items(): return []
        @pytest.fixture(params=["items"])
        def named(request): return request.getfixturevalue(request.param)
        """,
    ),
    "a wide parameter": Feature(
        "assert SIZES == [size]",
        "size",
        """
        SIZES = []
        @pytest.fixture(scope="module", params=[1, 2])
        def size(request):
            SIZES.append(request.param)
            yield request.param
            SIZES.clear()
        """,
    ),
    "a warning as an error": Feature(
        "if reply != 'a': warnings.warn(reply)",
        marks="@pytest.mark.filterwarnings('error')",
        inline_for="filters of warnings",
    ),
    "an instance from autouse": Feature(
        "assert self.role == 'clerk'",
        before="@pytest.fixture(autouse=True)\ndef role(request): request.instance.role = 'clerk'",
        methods="",
        inline_for="autouse fixture 'role'",
    ),
    "a reset by autouse": Feature(
        "SEEN.append(reply); assert SEEN == [case]",
        before="SEEN = []\n@pytest.fixture(autouse=True)\ndef reset(): SEEN.clear()",
        inline_for="autouse fixture 'reset'",
    ),
    "setup_method": Feature(
        "assert self.word == 'w'", methods="def setup_method(self): self.word = 'w'", inline_for="autouse"
    ),
    "a fixture that reads its item": Feature(
        "assert case in os.environ['ITEM'].partition('[')[2]",
        "item",
        "@pytest.fixture\ndef item(request): os.environ['ITEM'] = request.node.name",
        inline_for="'item' uses `request`",
    ),
    "monkeypatch": Feature(
        "monkeypatch.setenv('SAID', case); assert answer(os.environ['SAID']) == case",
        "monkeypatch",
        inline_for="fixture 'monkeypatch'",
    ),
    "capsys": Feature(
        "print(reply); assert capsys.readouterr().out[0] == case", "capsys", inline_for="capsys"
    ),
    "async with recwarn": Feature(
        "warnings.warn(reply); assert str(recwarn.pop().message) == 'a'",
        "recwarn",
        is_async=True,
        inline_for="recwarn",
    ),
}
HEAD = """
import asyncio, os, warnings, pytest
from app import answer
pytestmark = pytest.mark.vf_eval(overlap=os.environ["OVERLAP"] == "1")
"""


def module_of(features):
    lines = [HEAD, *(dedent(feature.before) for feature in features)]
    is_async = any(feature.is_async for feature in features)
    methods = [feature.methods for feature in features if feature.methods is not None]
    arguments = ["self"] * bool(methods) + ["case", *filter(None, (one.arguments for one in features))]
    test = [
        *(feature.marks for feature in features if feature.marks),
        *["@pytest.mark.asyncio"] * is_async,
        "@pytest.mark.parametrize('case', 'abcd')",
        f"{'async ' * is_async}def test_it({', '.join(dict.fromkeys(arguments))}):",
        "    reply = await asyncio.to_thread(answer, case)" if is_async else "    reply = answer(case)",
        *(f"    {feature.body}" for feature in features),
    ]
    if methods:
        test = ["class TestIt:", indent("\n".join([*methods, *test]), "    ")]
    return "\n".join([*lines, *test, ""])


@pytest.fixture
def play(project, provider, monkeypatch):
    """Run the project, and give what pytest reported and what was recorded."""
    monkeypatch.setenv("PYTEST_ADDOPTS", os.environ["PYTEST_ADDOPTS"].replace("-p no:asyncio", ""))
    project.write("app.py", "import requests" + apps.QUICK["requests"])
    project.write("pytest.ini", "[pytest]\nmarkers = slow\nasyncio_default_fixture_loop_scope = function")
    provider.latency = 0.02

    def run(overlap, *flags):
        monkeypatch.setenv("OVERLAP", str(int(overlap)))
        done = project.run("--junitxml=junit.xml", "--tb=line", *flags, code=None)
        reported = {}
        for case in ElementTree.parse(project.path / "junit.xml").iter("testcase"):
            reported.setdefault((case.get("classname"), case.get("name")), []).extend(c.tag for c in case)
        fields = ("status", "reward", "rewards", "metrics", "xfail")
        records = {(e["taskset"], e["task"]["id"]): [e[name] for name in fields] for e in done.episodes}
        return done, (done.code, reported, records)

    return run


@pytest.mark.parametrize("seed", range(8))
def test_generated_suites_end_alike(project, play, seed):
    chance = random.Random(seed)
    for number, feature in enumerate(FEATURES.values()):
        others = chance.sample(list(FEATURES.values()), min(seed, 2))
        project.write(f"test_{number}.py", module_of(list(dict.fromkeys([feature, *others]))))
    _, inline = play(False)
    _, overlapped = play(True, "-n", "02"[seed % 2])
    assert len(inline[2]) > 2 * len(FEATURES)
    assert overlapped == inline


def test_only_what_is_unsafe_runs_inline_and_the_output_says_why(project, play, provider):
    for number, feature in enumerate(FEATURES.values()):
        project.write(f"test_{number}.py", module_of([feature]).replace("test_it", f"test_n{number}"))

    async def once_two_have_asked(call):
        while provider.peak < 2 and time.monotonic() < provider.calls[0].time + 60:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return call.prompt

    provider.script = once_two_have_asked
    run, _ = play(True)
    notes = re.findall(
        r"^WARNING: .* with overlap=True will play one case at a time, (.*)", run.out, re.MULTILINE
    )
    for number, feature in enumerate(FEATURES.values()):
        reasons = [note for note in notes if re.search(rf"test_n{number}\b", note)]
        assert [feature.inline_for in reason for reason in reasons] == [True] * bool(feature.inline_for)
    assert provider.peak > 1


@pytest.mark.parametrize("flags", [["-W", "error::UserWarning"], ["-o", "filterwarnings=e::UserWarning"]])
def test_warnings_that_the_config_makes_errors(project, play, flags):
    project.write("test_it.py", module_of([FEATURES["a warning"]]))
    run, _ = play(True, *flags)
    assert ([episode["status"] for episode in run.episodes], "filters of warnings" in run.out) == (
        ["error"] * 4,
        True,
    )


def test_a_hook_of_the_project_holds_for_each_body(project, play):
    hook = """
        import os, pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(item):
            os.environ["CASE"] = item.callspec.params["case"]
            return (yield)
    """
    project.write("conftest.py", hook)
    project.write("test_it.py", module_of([Feature("assert os.environ['CASE'] == case")]))
    run, _ = play(True)
    assert (run.cell["solved"], "the project's hook pytest_runtest_call" in run.out) == (4, True)


def test_an_installed_plugin_matters_only_with_a_mark_that_it_may_read(project, play, monkeypatch):
    project.write("site-packages/clock.py", "def pytest_runtest_call(item): ...")
    monkeypatch.syspath_prepend(project.path / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site-packages"))
    project.may_fork = False
    project.write("test_it.py", module_of([FEATURES["pass"]]))
    assert "one case at a time" not in play(True, "-p", "clock")[0].out
    project.write("test_it.py", module_of([FEATURES["an own mark"]]))
    assert "the plugin clock may act on the mark 'slow'" in play(True, "-p", "clock")[0].out


def test_an_unsafe_fixture_that_is_fetched_by_name_is_an_error(project, play):
    feature = FEATURES["a fixture by name"]
    project.write("test_it.py", module_of([feature]).replace('["items"]', '["monkeypatch"]'))
    run, _ = play(True)
    assert (run.code, run.cell["errors"], "Leave out overlap=True" in run.out) == (1, 4, True)


def test_an_async_test_that_runs_inline_still_needs_no_plugin(project):
    source = """
        import asyncio, pytest
        @pytest.fixture
        async def loop(): yield asyncio.get_running_loop()
        @pytest.mark.vf_eval(overlap=True)
        @pytest.mark.parametrize("n", range(3))
        async def test_it(n, loop, monkeypatch):
            assert loop is asyncio.get_running_loop()
            if n == 1: pytest.fail("wrong")
            if n == 2: pytest.skip()
    """
    project.write("test_it.py", source)
    assert [episode["status"] for episode in project.run(code=1).episodes] == ["solved", "unsolved"]
