"""The bracketed part of a node id: `TASK-RUNTIME-HARNESS[-MODEL][+VARIANT][-rROLLOUT]`."""

import re
import string
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

# pytest would escape the rest in a way that depends on its config. `+` is kept for the variant.
_PLAIN = "".join(set(string.punctuation) - set("\\%+")) + " "
_ROLLOUT = re.compile(r"-r(\d+)$")


class EpisodeId(NamedTuple):
    task: str
    runtime: str
    harness: str
    model: str | None = None
    variant: str | None = None
    rollout: int | None = None

    def __str__(self) -> str:
        text = f"{_escape(self.task)}-{self.runtime}-{self.harness}"
        if self.model:
            text += f"-{_escape(self.model)}"
        if self.variant:
            text += f"+{_escape(self.variant)}"
        if self.rollout is not None or _ROLLOUT.search(text):  # a model may be named deepseek-r1
            text += f"-r{self.rollout or 0}"
        return text


def readings(text: str, runtimes: Iterable[str], harnesses: Iterable[str]) -> Iterator[EpisodeId]:
    """Give each way to read an id, since a task's own id may hold the names of a runtime and a harness."""
    found = _ROLLOUT.search(text)
    rollout = int(found[1]) if found else None
    rest, _, variant = _ROLLOUT.sub("", text).partition("+")
    either = ["|".join(map(re.escape, names)) for names in (runtimes, harnesses)]
    for axes in re.finditer(rf"(?=-({either[0]})-({either[1]}|.+?\.py:\w+)(?:-(.+))?$)", rest):
        task = unquote(rest[: axes.start()])
        model = unquote(axes[3] or "")
        yield EpisodeId(task, axes[1], axes[2], model or None, unquote(variant) or None, rollout)


def _escape(text: str) -> str:
    return quote(text, safe=_PLAIN, errors="replace")
