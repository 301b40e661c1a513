"""Takes out of a request what changes every time, so that two requests can be compared."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from pytest_vf.config.secrets import redact
from pytest_vf.dialects.base import Request
from pytest_vf.dialects.options import BOOKKEEPING

_IGNORED = "[ignored]"
_IDS_OF_A_SESSION = ("client_metadata", "metadata", "prompt_cache_key", "safety_identifier", "user")


class Normalizer:
    def __init__(self, patterns: Iterable[str] = (), *, of_a_program: bool = False) -> None:
        """An agent program also sends new ids for its session and its messages, which no model reads."""
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._of_a_program = of_a_program

    def __call__(self, value: Any) -> Any:
        if self._of_a_program and isinstance(value, dict):
            value = {key: inner for key, inner in value.items() if key not in _IDS_OF_A_SESSION}
            if isinstance(items := value.get("input"), list):
                value["input"] = [_without_id(item) for item in items]
        return self._in_all_text(value)

    def _in_all_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {redact(str(key)): self._in_all_text(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._in_all_text, value))
        if not isinstance(value, str):
            return value
        text = redact(value)
        for pattern in self._patterns:  # between the marks, so that doing it twice changes nothing
            text = _IGNORED.join(
                pattern.sub(lambda m: m[0] and _IGNORED, part) for part in text.split(_IGNORED)
            )
        return text


def options_of(request: Request, normalize: Normalizer) -> str | None:
    """A digest of all in a request that is neither its messages nor its model."""
    sampling = request.sampling.model_dump(exclude_defaults=True)
    options: list[Any] = [request.tool_choice, request.parallel_tool_calls, request.response_format]
    options.append(sampling or None)
    options += [(name, value) for name, value in sorted(request.options.items()) if name not in BOOKKEEPING]
    if not request.tools and options == [None] * len(options):
        return None
    tools = [tool.model_dump() for tool in request.tools]
    return sha256(json.dumps(normalize([tools, options]), sort_keys=True, default=str).encode()).hexdigest()[
        :16
    ]


def _without_id(item: Any) -> Any:
    is_reference = not isinstance(item, dict) or item.get("type") == "item_reference"
    return item if is_reference else {key: value for key, value in item.items() if key != "id"}
