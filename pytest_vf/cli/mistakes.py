"""Finds known mistakes in an eval's source, for `vf review`.

Each rule needs to know what a reward, a runtime or a taskset is. What any linter can find is left to ruff.
These are heuristics on one file, so a clean result proves nothing.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_GLOBAL_RANDOM = re.compile(
    r"(numpy\.)?random\.(random|rand|randn|randint|randrange|choices?|sample|shuffle|permutation|uniform|gauss|normal)"
)
_NEEDS_SEED = ("random.Random", "numpy.random.default_rng", "numpy.random.RandomState")
_GOLD = re.compile(r"(^|_)(answers?|gold|solutions?|expected|reference|labels?|hidden)(_|$)")
_REPLY = re.compile("last_reply")
_REWARD = re.compile(r"\b(group_)?reward\b")
_RUNS_CODE = re.compile(r"eval|exec|os\.system|subprocess\.\w+")
_AGENTS_TURN = re.compile(r"agent\.run|\w+\.say")
_INTO_SANDBOX = ("runtime.write", "runtime.upload", "runtime.run")
_AWAITABLE = re.compile(r"runtime\.(run|read|write|upload|download)|agent\.run|chat\.say")
_ANY_FAULT = re.compile(r"\b((Base)?Exception|Fault|OSError|(Timeout|Connection|API\w*)Error)\b")


class Finding(NamedTuple):
    line: int
    rule: str
    serious: bool
    message: str
    fix: str


def find_mistakes(module: ast.Module) -> Iterator[Finding]:
    names = _Names(module)
    yield from _unseeded(module, names)
    for function in _functions(module):
        if isinstance(function, ast.AsyncFunctionDef):
            yield from _unawaited(function)
        if function.name in ("setup", "run"):
            yield from _leaked_gold(function)
        if any(_REWARD.search(ast.unparse(decorator)) for decorator in function.decorator_list):
            yield from _swallowed(function)
            yield from _run_on_host(function, names)


class _Names:
    """Gives the full name of what a call calls, through `import x as y` and `from x import y`."""

    def __init__(self, module: ast.Module) -> None:
        self._full: dict[str, str] = {}
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                self._full |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                self._full |= {
                    alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names
                }

    def of(self, call: ast.Call) -> str:
        first, dot, rest = ast.unparse(call.func).partition(".")
        return self._full.get(first, first) + dot + rest


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes below this one, leaving out nested functions, which run at another time."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Function | ast.Lambda):
            yield child
            yield from _own_nodes(child)


def _calls(function: Function) -> list[ast.Call]:
    return [node for node in _own_nodes(function) if isinstance(node, ast.Call)]


def _functions(module: ast.Module) -> list[Function]:
    return [node for node in ast.walk(module) if isinstance(node, Function)]


def _unawaited(function: Function) -> Iterator[Finding]:
    for node in _own_nodes(function):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            name = ast.unparse(node.value.func)
            if _AWAITABLE.fullmatch(name):
                fix = "Put `await` before it."
                yield Finding(node.value.lineno, "missing-await", True, f"{name} never happens", fix)


def _swallowed(function: Function) -> Iterator[Finding]:
    handlers = [node for node in _own_nodes(function) if isinstance(node, ast.ExceptHandler)]
    for handler in handlers:
        is_broad = handler.type is None or _ANY_FAULT.search(ast.unparse(handler.type))
        if is_broad and not any(isinstance(node, ast.Raise) for node in _own_nodes(handler)):
            yield _swallowing(handler.lineno)
    for call in _calls(function):
        if ast.unparse(call.func).endswith("suppress") and _ANY_FAULT.search(ast.unparse(call)):
            yield _swallowing(call.lineno)


def _swallowing(line: int) -> Finding:
    fix = "Let it raise, or catch only what a wrong answer causes, such as ValueError."
    return Finding(line, "swallowed-exception", True, "a fault of the grader would become a score", fix)


def _run_on_host(function: Function, names: _Names) -> Iterator[Finding]:
    from_model = _derived(function, _REPLY)
    for call in _calls(function):
        is_given_the_reply = any(_mentions(argument, _REPLY, from_model) for argument in call.args)
        if is_given_the_reply and _RUNS_CODE.fullmatch(names.of(call)):
            message = "what the model wrote is run on this machine"
            fix = "Ask for `runtime`, and run it there."
            yield Finding(call.lineno, "reply-run-on-host", True, message, fix)


def _leaked_gold(function: Function) -> Iterator[Finding]:
    gold = _derived(function, _GOLD)
    calls = _calls(function)
    turns = [call.lineno for call in calls if _AGENTS_TURN.fullmatch(ast.unparse(call.func))]
    last_turn = max(turns, default=function.end_lineno or 0)
    for call in calls:
        if call.lineno > last_turn or ast.unparse(call.func) not in _INTO_SANDBOX:
            continue
        arguments = (*call.args, *(keyword.value for keyword in call.keywords))
        if any(_mentions(argument, _GOLD, gold) for argument in arguments):
            message = "what looks like the gold answer goes where the agent can read it"
            fix = "Write it in the reward, after the agent ends."
            yield Finding(call.lineno, "gold-in-sandbox", True, message, fix)


def _derived(function: Function, source: re.Pattern[str]) -> set[str]:
    """Return the local variables that are made from an attribute whose name matches `source`."""
    found: set[str] = set()
    for node in _own_nodes(function):
        if isinstance(node, ast.Assign) and _mentions(node.value, source, found):
            targets = node.targets
        elif isinstance(node, ast.For) and _mentions(node.iter, source, found):
            targets = [node.target]
        else:
            continue
        for target in targets:
            found |= {name.id for name in ast.walk(target) if isinstance(name, ast.Name)}
        found.discard("self")
    return found


def _mentions(expression: ast.AST, attribute: re.Pattern[str], variables: set[str]) -> bool:
    return any(
        (isinstance(node, ast.Attribute) and attribute.search(node.attr))
        or (isinstance(node, ast.Name) and node.id in variables)
        for node in ast.walk(expression)
    )


def _unseeded(module: ast.Module, names: _Names) -> Iterator[Finding]:
    calls = [(node, names.of(node)) for node in ast.walk(module) if isinstance(node, ast.Call)]
    seeded = {
        name.removesuffix(".seed") for call, name in calls if name.endswith("random.seed") and call.args
    }
    loaders = [function for function in _functions(module) if function.name == "load"]
    at_collection = {*_own_nodes(module), *(node for loader in loaders for node in ast.walk(loader))}
    for call, name in calls:
        is_bare = not call.args and not call.keywords
        is_global = _GLOBAL_RANDOM.fullmatch(name) and name.rpartition(".")[0] not in seeded
        shuffles_a_data_set = name.endswith(".shuffle") and "random" not in name
        takes_a_seed = name in _NEEDS_SEED or shuffles_a_data_set
        if is_global or (takes_a_seed and is_bare):
            serious = call in at_collection
            effect = "each run gets other tasks" if serious else "the episode cannot be repeated"
            fix = "Use random.Random(SEED) or the like, or --vf-seed to choose tasks."
            yield Finding(call.lineno, "unseeded-sampling", serious, f"{name} has no seed, so {effect}", fix)
