"""Each case is a taskset's file in which `<<a|b>>` is `a` before an edit and `b` after it."""

import ast
import inspect
import json
import os
import re
import sys
from types import SimpleNamespace

import pytest

from pytest_vf.config.imports import run_as_module
from pytest_vf.config.settings import RewardSettings
from pytest_vf.records.stored import scoring_change
from pytest_vf.run.planned_cells import inputs_to_store
from pytest_vf.tasks.former.scorer import reward_code, scorer_of
from pytest_vf.tasks.hooks import hooks_of
from pytest_vf.tasks.source import line_of
from support.project import REPO

STORED = REPO / "tests/stored/format_1_digests.json"
"""For each case before its edit, what 1c0ced9 stored, and whether it refused the edit."""
FILE = """
import collections, dataclasses, datetime, enum, functools, logging, operator, os, re, threading, time, uuid
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple
import numpy as np
from pydantic import BaseModel, Field, PrivateAttr, SecretStr
import pytest_vf as vf
{top}
class Problem({base}):
    {body}
    @vf.reward
    def correct(self, trace):
        return {reads}
def load():
    return [{task} for n in range(3)]
"""
NEAR = "def near(a, b=0): return a < b\n"
GRADER = "class G:\n def __init__(s, x): s.x = x\n def check(self): return self.x\n"
NESTED = "class M(BaseModel):\n x: int = <<1|2>>\n y: int = 0\n"


def case(reads="self.x", body="", top="", base="vf.Task", given="", task=None):
    task = task or f"Problem(id=f't{{n}}', prompt='p', {given})"
    return FILE.format(reads=reads, body=body.replace("\n", "\n    "), top=top, base=base, task=task)


def constant(value, top="", reads="X"):
    return case(reads, top=f"{top}\nX = {value}")


X = "x: float = <<0.01|0.5>>"
HIDDEN = "x: Any = Field(None, exclude=True)"
CHANGES = {
    "default": case(body=X),
    "factory": case(body="x: list = Field(default_factory=lambda: [<<1|2>>])"),
    "inherited": case(top=f"class Base(vf.Task):\n {X}", base="Base"),
    "subclass": case(
        body="x: int = 1",
        top="def strict():\n class Strict(Problem):\n  x: int = 2\n return Strict",
        task="<<Problem|strict()>>(id=str(n), prompt='p')",
    ),
    "nested": case("self.m.x", "m: M = M()", NESTED),
    "nested and set": case("self.m[0].x", "m: list[M]", NESTED, given="m=[M(y=n)]"),
    "nested and dumped": case("near(**self.m.model_dump())", "m: M = M()", NEAR + NESTED),
    "nested and compared": case("self.m == 1", "m: M = M()", NESTED),
    "property": case("self.p", f"{X}\n@property\ndef p(self): return self.x"),
    "cached property": case("self.p", "@functools.cached_property\ndef p(self): return <<1|2>>"),
    "helper": case("f(self)", X, "def f(problem): return problem.x"),
    "getattr": case("getattr(self, 'x')", X),
    "computed getattr": case("getattr(self, f'by_{1}')()", "def by_1(self): return <<1|2>>"),
    "dump": case("self.model_dump()['x']", X),
    "private": case("self._x", "_x: int = PrivateAttr(<<1|2>>)"),
    "class variable": case("type(self).X", "X: ClassVar = Decimal(<<1|2>>)"),
    "class variable by class": case("Problem.X", "X: ClassVar = <<1|2>>"),
    "tags": case("self.tags", given="tags=['<<a|b>>']"),
    "excluded": case(body=HIDDEN, given="x=<<0|n == 2>>"),
    "excluded grader": case("self.x.check()", HIDDEN, GRADER, given="x=G(n + <<0|1>>)"),
    "excluded lambda": case("self.x()", HIDDEN, given="x=lambda: n + <<0|1>>"),
    "default argument": case("f()", top="T = Decimal(<<1|2>>)\ndef f(*, t=T): return t"),
    "grader": constant("G(<<1|2>>)", GRADER, "X.check()"),
    "grader's code": constant("G(1)", GRADER.replace("self.x", "self.x + <<1|2>>"), "X.check()"),
    "grader's base": constant("H(1)", GRADER.replace("self.x", "<<1|2>>") + "class H(G): pass", "X.check()"),
    "grader's global": constant("G(1)", "T = <<1|2>>\n" + GRADER.replace("self.x", "T"), "X.check()"),
    "grader given the task": case("g.f(self)", X, "class G:\n def f(self, p): return p.x\ng = G()"),
    "grader as a class": case("self.x().f()", "x: Any = G", "class G:\n def f(self): return <<1|2>>"),
    "grader beside a key": constant("SimpleNamespace(k=os.getenv('K'), x=<<1|2>>)", reads="X.k, X.x"),
    "callable": constant("G(<<1|2>>)", GRADER.replace("check", "__call__"), "X()"),
    "slots": constant("G(<<1|2>>)", GRADER + " __slots__ = ('x',)", "X.check()"),
    "dataclass": constant("D()", "@dataclass\nclass D:\n x: int = <<1|2>>", "X.x"),
    "set dataclass's code": case(
        "self.d.f()", "d: D", "@dataclass\nclass D:\n x: int\n def f(self): return <<1|2>>", given="d=D(n)"
    ),
    "namedtuple": constant("N()", "class N(NamedTuple):\n x: int = <<1|2>>", "X.x"),
    "enum": constant("E.<<A|B>>", "class E(enum.Enum):\n A = 1\n B = 2"),
    "bound method": constant("G(<<1|2>>).check", GRADER),
    "partial": constant("functools.partial(near, b=<<1|2>>)", NEAR),
    "partial's code": constant("functools.partial(near)", NEAR.replace("<", "<<<|>=>>")),
    "closure": constant("make(Decimal(<<1|2>>))", "def make(t): return lambda: t"),
    "lru_cache": constant("functools.lru_cache(lambda: <<1|2>>)"),
    "value that becomes code": constant("<<None|lambda: 0>>"),
    "function that becomes a partial": constant("<<near|functools.partial(near, b=1)>>", NEAR),
    "graders that swap": constant("[G(<<1|2>>), G(<<2|1>>)]", GRADER, "[g.check() for g in X]"),
    "decorator's argument": case("f()", top="@functools.lru_cache(<<1|2>>)\ndef f(): return 1"),
    "decorator's constant": case("f()", top="N = <<1|2>>\n@functools.lru_cache(N)\ndef f(): return 1"),
    "field's constraint": case("M(x=1)", top="N = <<1|2>>\nclass M(BaseModel):\n x: int = Field(le=N)"),
    "method that a library calls": case(
        "D(a=1)['b']", top="N = <<1|2>>\nclass D(logging.Filter):\n def filter(self, record): return N"
    ),
    "class in a function": case("f()", top="N = <<1|2>>\ndef f():\n class C: n = N\n return C.n"),
    "shadowed builtin": case("round(1)", top="<<other|round>> = lambda x: x"),
    "constant that the reward changes": constant("{'a': <<1|2>>}", reads="X.setdefault('b', 1)"),
    "end of a long table": constant("[[n] for n in range(10_100)] + [[<<1|2>>]]"),
    "cycle": constant("[<<1|2>>]\nX += [X] * 50"),
    **{
        value: constant(value)
        for value in (
            "Decimal('<<0.01|0.5>>')",
            "Fraction(1, <<2|3>>)",
            "Path('<<a|b>>')",
            "Path('/app/<<a|b>>')",
            "Path(__file__).parent / '<<a|b>>'",
            "datetime.timedelta(<<1|2>>)",
            "datetime.date(2020, 1, <<1|2>>)",
            "np.float32(<<1|2>>)",
            "np.arange(5000) == <<2500|2501>>",
            "np.<<mean|median>>",
            "operator.<<le|lt>>",
            "operator.itemgetter(<<1|2>>)",
            "re.compile('<<a|b>>').match",
            "{'a': [lambda: 0, lambda: <<1|2>>]}",
            "{(re.compile('a', <<0|re.I>>), len)}",
            "SimpleNamespace(words={*range(200_000), <<-1|-2>>})",
        )
    },
}
STATEFUL = """
class G:
    def __init__(self):
        self.calls, self.cache, self.seen = <<0|7>>, {<<|1: 2>>}, [<<|1>>]
        self.lock, self.log = threading.Lock(), logging.getLogger(__name__)
        self.started = time.time()
    def check(self):
        self.calls += 1
        self.cache[1] = self.seen.append(self.lock), self.log, self.started
        self.seen.append(1)
"""
NO_CHANGES = {
    "unread default": case("self.y", f"{X}\ny: int = 0"),
    "default of a name that the trace has": case("trace.x", X),
    "default of a name that a grader has": case("g.check()", X, GRADER + "g = G(1)"),
    "default that only setup reads": case("1", f"{X}\ndef setup(self): return self.x"),
    "default that every task sets": case(body=X, given="x=1"),
    "unread nested default": case("self.m.y", "m: M = M()", NESTED),
    "unread attribute": constant("G(1)\nX.label = '<<a|b>>'", GRADER, "X.check()"),
    "unread method": constant("G(1)", GRADER + " def other(self): return <<1|2>>", "X.check()"),
    "comment": constant(
        "G(1)", GRADER.replace("return self.x", "\n  '<<a|b>>'\n  return 1  # <<a|b>>"), "X.check()"
    ),
    "neighbouring lambda": constant("[lambda: 0, lambda: <<1|2>>][0]"),
    "what the hash covers": case("self.m.y", "m: M", "class M(BaseModel):\n y: int", given="m=M(y=<<1|2>>)"),
    "system prompt": case("self.system_prompt", given="system_prompt='<<a|b>>'"),
    "client": constant(
        "G(OpenAI(api_key='<<a|b>>', base_url='http://127.0.0.1:<<1|2>>'))",
        f"from openai import OpenAI\n{GRADER}",
        "X.check()",
    ),
    "secret": case(body="x: SecretStr = SecretStr(os.environ['PLACE_KEY'])"),
    "secret in a grader": constant("G(SecretStr(os.environ['PLACE_KEY']))", GRADER, "X.check()"),
    "folder": constant("[Path(__file__), Path(__file__).parent, str(Path(__file__).parent / 'a')]"),
    "object that will not be looked into": constant("P()", "class P:\n __dict__ = property(lambda s: 1 / 0)"),
    "address in memory": constant("[object(), {G(1), G(2)}, iter([1])]", GRADER),
    "order of a table": constant("{<<'a': len, 'b': max|'b': max, 'a': len>>}"),
}
# What counts until it is ignored, with the names to ignore. Format 1 left most of these out by their look.
IGNORABLE = {
    **{
        name: (case(f"self.{name}", f"{name}: str = '<<a|b>>'"), [name])
        for name in ("expected_route", "expected_endpoint", "api_key", "base_url")
    },
    "gold that looks like a key": (case(body="x: str = 'sk-<<a|b>>'"), ["x"]),
    "gold on localhost": (case(body="x: str = 'http://localhost/<<a|b>>'"), ["x"]),
    "state": (constant("G()", STATEFUL, "X.check()"), ["cache", "calls", "seen", "started"]),
    "key and address": (
        constant("SimpleNamespace(api_key='<<a|b>>', url='<<a|b>>')", reads="X.api_key, X.url"),
        ["api_key", "url"],
    ),
    "environment": (case(body="x: str = os.environ['PLACE']"), ["x"]),
    "environment in a constant": (constant("os.environ['PLACE']"), ["X"]),
    "environment in a grader": (constant("G(os.environ['PLACE_KEY'])", GRADER, "X.check()"), ["x"]),
    "environment in listed graders": (
        constant("[G(os.environ['PLACE_KEY'])]", GRADER, "X[0].check()"),
        ["x"],
    ),
    "environment in a default argument": (
        case("f()", top="def f(url=os.environ['PLACE']): return url"),
        ["url"],
    ),
    "header": (constant("{'Authorization': os.environ['PLACE'], 'check': len}"), ["X"]),
    "random default": (case(body="x: str = Field(default_factory=lambda: uuid.uuid4().hex)"), ["x"]),
    "clock": (case(body="x: Any = Field(default_factory=f)", top="def f(): return time.time()"), ["x"]),
    "folder outside the project": (constant("Path.home()"), ["X"]),
}
CASES = CHANGES | NO_CHANGES | {name: text for name, (text, _) in IGNORABLE.items()}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The file before and after its edit, as on two machines."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def modules(text):
        for side in (1, 2):
            path = tmp_path / f"checkout{side}" / "graded.py"
            path.parent.mkdir()
            path.write_text(re.sub(r"<<(.*?)\|(.*?)>>", rf"\{side}", text))
            for name in ("PLACE", "PLACE_KEY", "HOME"):
                monkeypatch.setenv(name, os.fspath(tmp_path / f"{name}{side}"))
            yield run_as_module(path, "graded")

    return modules


def cell(tasks, hooks=None, ignored=()):
    hooks = hooks or hooks_of(type(tasks[0]))
    inputs = inputs_to_store([(task, hooks) for task in tasks], [hooks], {}, ignored)
    scorer = scorer_of([hooks], reward_code([hooks]), {})
    return SimpleNamespace(scorer=scorer, reward_inputs=inputs, ids={task.id for task in tasks})


def unedited(text):
    return re.sub(r"<<(.*?)\|.*?>>", r"\1", text)


def change(old, new):
    return scoring_change(old, new, old.ids & new.ids)


@pytest.mark.parametrize("name", CHANGES)
def test_an_edit_to_what_a_reward_reads_is_noticed(edited, name):
    assert change(*(cell(module.load()) for module in edited(CHANGES[name])))


@pytest.mark.parametrize("name", CHANGES)
def test_another_checkout_has_the_same_digests(edited, name):
    old, new = (cell(module.load()) for module in edited(unedited(CHANGES[name])))
    assert old == new


@pytest.mark.parametrize("name", NO_CHANGES)
def test_what_cannot_change_a_score_is_ignored(edited, name):
    old, new = (cell(module.load()) for module in edited(NO_CHANGES[name]))
    assert old.reward_inputs == new.reward_inputs
    assert change(old, new) is None


@pytest.mark.parametrize("name", IGNORABLE)
def test_an_input_counts_whatever_its_name_until_the_printed_line_is_added(edited, name):
    text, names = IGNORABLE[name]
    before, after = (module.load() for module in edited(text))
    assert f"`ignored_inputs: list[str] = {json.dumps(names)}`" in change(cell(before), cell(after))
    assert change(cell(before), cell(after, ignored=names)) is None
    assert change(cell(before, ignored=names), cell(after, ignored=names)) is None


@pytest.mark.parametrize("reads", ["helpers.LIMIT", "helpers.near(1)", "near(1)"])
def test_what_a_reward_reads_in_another_module_counts(tmp_path, monkeypatch, reads):
    monkeypatch.setattr(sys, "path", [*sys.path])
    cells = []
    for number, limit in enumerate((1, 1, 2)):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "helpers.py").write_text(f"LIMIT = {limit}\ndef near(a): return a < LIMIT")
        (folder / "graded.py").write_text(case(reads, top="import helpers\nfrom helpers import near"))
        monkeypatch.setitem(sys.modules, "helpers", run_as_module(folder / "helpers.py", "helpers"))
        cells.append(cell(run_as_module(folder / "graded.py", "graded").load()))
    assert [bool(change(cells[0], other)) for other in cells[1:]] == [False, True]


def test_the_rest_of_a_grader_counts_when_a_part_is_ignored(edited):
    text = constant("SimpleNamespace(url='<<a|b>>', limit=<<1|2>>)", reads="X.url, X.limit")
    refusal = change(*(cell(module.load(), ignored=["url"]) for module in edited(text)))
    assert "has changed: X > limit. " in refusal
    assert '= ["limit", "url"]`' in refusal


@pytest.mark.parametrize(("limit", "is_refused"), [("1", False), ("<<1|2>>", True)])
def test_a_key_of_a_dict_can_be_ignored_and_is_never_recorded(edited, limit, is_refused):
    text = constant(f"{{'url': '<<a|b>>', 'limit': {limit}}}")
    old, new = (cell(module.load(), ignored=["url"]) for module in edited(text))
    assert bool(change(old, new)) == is_refused
    assert "limit" not in str(old.reward_inputs)


def test_no_line_is_offered_for_code_and_a_reward_cannot_ignore_itself(edited):
    old, new = (cell(module.load(), ignored=["correct"]) for module in edited(case("<<1|2>>")))
    assert change(old, new) == "a reward's code has changed: Problem.correct()"


def test_no_line_is_offered_for_a_whole_grader_of_format_1(edited):
    stored = SimpleNamespace(**json.loads(STORED.read_text())["grader's code"])
    _, new = (cell(module.load()) for module in edited(CHANGES["grader's code"]))
    assert scoring_change(stored, new, new.ids) == "what a reward reads has changed: X"


def test_a_path_above_the_tasks_folder_is_the_same_in_another_checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    cells = []
    for checkout, data in (("one", "gold"), ("two", "gold"), ("three", "silver")):
        path = tmp_path / checkout / "evals/graded.py"
        path.parent.mkdir(parents=True)
        (tmp_path / checkout / "pyproject.toml").touch()
        path.write_text(constant(f"Path(__file__).parents[1] / '{data}'"))
        cells.append(cell(run_as_module(path, "graded").load()))
    assert [bool(change(cells[0], other)) for other in cells[1:]] == [False, True]


@pytest.mark.parametrize("name", json.loads(STORED.read_text()))
def test_what_format_1_stored_matches_until_an_edit_that_it_refused(edited, name):
    stored = SimpleNamespace(**json.loads(STORED.read_text())[name])
    before, after = (cell(module.load()) for module in edited(CASES[name]))
    assert scoring_change(stored, before, before.ids) is None
    assert bool(scoring_change(stored, after, after.ids)) == stored.refused


def test_the_change_is_named_and_no_value_is_kept(edited):
    old, new = (cell(module.load()) for module in edited(case(body="x: str = '<<plain|other>>'")))
    assert change(old, new).startswith("what a reward reads has changed: Problem.x. ")
    assert "plain" not in str(old.reward_inputs)
    old.reward_inputs = {}
    assert change(old, new) is None


def test_a_selection_is_compared_on_its_own_tasks(edited):
    old, new = (module.load() for module in edited(CHANGES["excluded"].replace("0|n == 2", "n|n % 2")))
    assert [bool(change(cell(old), cell([task]))) for task in new] == [False, False, True]


@pytest.mark.parametrize("function", ["by_field", "by_partial", "by_object"])
def test_a_reward_from_config_is_covered(edited, function):
    top = """
def by_field(task, b=0): return task.x < b
by_partial = functools.partial(lambda trace, b: b, b=<<1|2>>)
@dataclass
class G:
    b: int = <<1|2>>
    def __call__(self, trace): return self.b
by_object = G()
"""
    cells = []
    for module in edited(case("1", X, top)):
        settings = {"extra": RewardSettings(function=f"{module.__file__}:{function}")}
        hooks = hooks_of(module.Problem).configured(settings, module.Path())
        assert "extra" in reward_code([hooks])
        cells.append(cell(module.load(), hooks))
    assert change(*cells)


def test_a_file_is_parsed_once_however_many_classes_it_has(edited, monkeypatch):
    classes = "".join(f"@dataclass\nclass G{n}:\n class Inner: pass\n" for n in range(30))
    module = next(edited(case(", ".join(f"G{n}" for n in range(30)), top=classes)))
    found = [cls for n in range(30) for cls in (vars(module)[f"G{n}"], vars(module)[f"G{n}"].Inner)]
    expected = [inspect.getsourcelines(cls)[1] for cls in found]
    parsed, parse = [], ast.parse
    monkeypatch.setattr(
        ast, "parse", lambda text, *args, **more: parsed.append(text) or parse(text, *args, **more)
    )
    assert list(map(line_of, found)) == expected
    reward_code([hooks_of(module.Problem)])
    cell(module.load())
    assert sum("def load" in text for text in parsed) == 1
