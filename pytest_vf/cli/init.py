"""`vf init` writes a starter eval from the templates in `starters/`."""

import json
import re
import shlex
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from pytest_vf.errors import ConfigError
from pytest_vf.records.messages import Json

_SUMS = {
    "pens": ("A box holds 12 pens. How many are in 7 boxes?", 12, 7),
    "days": ("How many days are 9 weeks?", 9, 7),
}
_APP_REPLIES = {"refund": "You have 30 days.", "delivery": "It takes 5 working days."}


def main(arguments: Namespace) -> None:
    folder = Path(arguments.folder)
    if arguments.app and (arguments.tool or arguments.harness):
        raise ConfigError("--tool and --harness are for a taskset, so they cannot go with --app.")
    texts = _of_an_app(folder) if arguments.app else _of_a_taskset(folder, arguments)
    paths = [folder / name for name in texts]
    taken = [str(path) for path in paths if path.exists() or path.is_symlink()]
    if taken:
        raise ConfigError(f"Nothing was written, since this exists: {', '.join(taken)}")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
    command = shlex.join(["pytest", str(folder)])
    live = "app    calls the app's own model, with your key" if arguments.app else "openai:gpt-4o-mini"
    print(f"Wrote {', '.join(texts)} in {folder}. Next:")
    print(f"  {command}    replays the recording\n  {command} --vf-model={live}\n  vf view")


def _of_a_taskset(folder: Path, arguments: Namespace) -> dict[str, str]:
    """Return the text of each file of a starter taskset."""
    wanted = {"tool": arguments.tool, "harness": arguments.harness}
    tasks = [{"id": name, "question": text, "answer": a * b} for name, (text, a, b) in _SUMS.items()]
    texts = {
        "taskset.py": _starter("taskset.py.txt", wanted).replace("STARTER", _class_name(folder)),
        "tasks.jsonl": _jsonl(tasks),
        "recording.jsonl": _jsonl([_recorded(name, arguments.tool) for name in _SUMS]),
    }
    if arguments.harness:
        texts["agent.py"] = _starter("agent.py.txt", wanted)
    return texts


def _of_an_app(folder: Path) -> dict[str, str]:
    """Return the text of each file of a starter app.

    Its modules are named after the folder, since pytest cannot import two of one name.
    """
    name = _class_name(folder).lower()
    app = f"{name}_app" if not name.startswith("test") else f"my_{name}_app"
    rows: list[Json] = [
        {"task": f"test_answer[{case}]", "replies": [text]} for case, text in _APP_REPLIES.items()
    ]
    return {
        f"{app}.py": _starter("app.py.txt", {}),
        f"test_{name}.py": _starter("test_app.py.txt", {}).replace("STARTER_app", app),
        "recording.jsonl": _jsonl(rows),
    }


def _starter(name: str, wanted: dict[str, bool]) -> str:
    """Read a template. A line that starts with an option such as `[tool]` is kept only if that is wanted."""
    text = (files("pytest_vf.cli") / "starters" / name).read_text(encoding="utf-8")
    return re.sub(
        r"^\[(\w+)\](.*\n)", lambda line: line[2] if wanted[line[1]] else "", text, flags=re.MULTILINE
    )


def _class_name(folder: Path) -> str:
    name = "".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", folder.resolve().name))
    is_usable = name[:1].isalpha() and name not in ("Problem", "None", "True", "False")
    return name if is_usable else f"Eval{name}"


def _recorded(name: str, with_tool: bool) -> Json:
    _, a, b = _SUMS[name]
    answer = f"The answer is {a * b}."
    call = {"tool_calls": [{"function": {"name": "multiply", "arguments": {"a": a, "b": b}}}]}
    return {"task": name, "replies": [call, answer] if with_tool else [answer]}


def _jsonl(rows: list[Json]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)
