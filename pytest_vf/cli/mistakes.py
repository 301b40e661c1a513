"""Known mistakes in an eval's source. These are heuristics on one file: a clean result proves nothing."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef

_BLOCKING = re.compile(
    r"time\.sleep|os\.system|input|urllib\.request\.urlopen|subprocess\.(run|call|check_call|check_output)"
    r"|(requests|httpx)\.(get|post|put|patch|delete|head|request)"
)
_GLOBAL_DICE = re.compile(
    r"(numpy\.)?random\.(random|rand|randn|randint|randrange|choices?|sample|shuffle|permutation|uniform|gauss|normal)"
)
_NEEDS_SEED = ("random.Random", "numpy.random.default_rng", "numpy.random.RandomState")
_GOLD = re.compile(r"(^|_)(answers?|gold|solutions?|expected|reference|labels?|hidden)(_|$)")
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
    for function in (node for node in ast.walk(module) if isinstance(node, Function)):
        if isinstance(function, ast.AsyncFunctionDef):
            yield from _blocking(function, names)
            yield from _unawaited(function)
        if function.name in ("setup", "run"):
            yield from _leaked_gold(function)
        if any(re.search(r"\b(group_)?reward\b", ast.unparse(mark)) for mark in function.decorator_list):
            yield from _swallowed(function)
            yield from _run_on_host(function, names)


class _Names:
    """Sees through `import x as y` and `from x import y`."""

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
    """Without nested functions, which may run on a thread."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, Function | ast.Lambda):
            yield child
            yield from _own_nodes(child)


def _calls(function: Function) -> list[ast.Call]:
    return [node for node in _own_nodes(function) if isinstance(node, ast.Call)]


def _blocking(function: Function, names: _Names) -> Iterator[Finding]:
    for call in _calls(function):
        if _BLOCKING.fullmatch(name := names.of(call)):
            message = f"{name} in an async hook stalls every episode in flight, and runs down their clocks"
            yield Finding(
                call.lineno, "blocking-call", False, message, "Use a plain def, or asyncio.to_thread."
            )


def _unawaited(function: Function) -> Iterator[Finding]:
    for node in _own_nodes(function):
        call = node.value if isinstance(node, ast.Expr) else None
        if isinstance(call, ast.Call) and _AWAITABLE.fullmatch(name := ast.unparse(call.func)):
            yield Finding(
                call.lineno, "missing-await", True, f"{name} never happens", "Put `await` before it."
            )


def _swallowed(function: Function) -> Iterator[Finding]:
    for handler in (node for node in _own_nodes(function) if isinstance(node, ast.ExceptHandler)):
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
    from_model = _derived(function, re.compile("last_reply"))
    for call in _calls(function):
        runs = re.fullmatch(r"eval|exec|os\.system|subprocess\.\w+", names.of(call))
        if runs and any(_mentions(argument, re.compile("last_reply"), from_model) for argument in call.args):
            message = "what the model wrote is run on this machine"
            yield Finding(
                call.lineno, "reply-run-on-host", True, message, "Ask for `runtime`, and run it there."
            )


def _leaked_gold(function: Function) -> Iterator[Finding]:
    gold, calls = _derived(function, _GOLD), _calls(function)
    turns = [call.lineno for call in calls if re.fullmatch(r"agent\.run|\w+\.say", ast.unparse(call.func))]
    last_turn = max(turns, default=function.end_lineno or 0)
    for call in calls:
        is_before_agent = call.lineno <= last_turn
        given = (*call.args, *(keyword.value for keyword in call.keywords))
        if (
            is_before_agent
            and ast.unparse(call.func) in _INTO_SANDBOX
            and any(_mentions(a, _GOLD, gold) for a in given)
        ):
            message = "what looks like the gold answer goes where the agent can read it"
            yield Finding(
                call.lineno, "gold-in-sandbox", True, message, "Write it in the reward, after the agent ends."
            )


def _derived(function: Function, source: re.Pattern[str]) -> set[str]:
    """The local variables that are made from an attribute with such a name."""
    found: set[str] = set()
    for node in _own_nodes(function):
        if isinstance(node, ast.Assign) and _mentions(node.value, source, found):
            targets = node.targets
        elif isinstance(node, ast.For) and _mentions(node.iter, source, found):
            targets = [node.target]
        else:
            continue
        found |= {
            name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)
        } - {"self"}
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
    loaders = [node for node in ast.walk(module) if isinstance(node, Function) and node.name == "load"]
    at_collection = {*_own_nodes(module), *(node for loader in loaders for node in ast.walk(loader))}
    for call, name in calls:
        is_bare = not call.args and not call.keywords
        is_global = _GLOBAL_DICE.fullmatch(name) and name.rpartition(".")[0] not in seeded
        if is_global or (
            is_bare and (name in _NEEDS_SEED or (name.endswith(".shuffle") and "random" not in name))
        ):
            serious = call in at_collection
            effect = "each run gets other tasks" if serious else "the episode cannot be repeated"
            fix = "Use random.Random(SEED) or the like, or --vf-seed to choose tasks."
            yield Finding(call.lineno, "unseeded-sampling", serious, f"{name} has no seed, so {effect}", fix)
