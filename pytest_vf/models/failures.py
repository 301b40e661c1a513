"""What a provider's failure means for the call."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

_CONTEXT_FULL = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length"
    r"|exceeds? the (available )?context (window|size|limit)"
    r"|prompt is too long|exceed_context_size|exceeds? context limit|longer than the model's context length"
    r"|longer than the maximum model length|input token count .{0,40}exceeds the maximum"
    r"|model's context length is only|maximum prompt length is"
    r"|exceeded max context length|too_many_prompt_tokens|too large for model with \d+ maximum context"
    r"|input is too long for requested model|reduce the length of the messages",
    re.IGNORECASE,
)
_WRONG_SETTING = re.compile(
    r"unsupported[_ ](parameter|value)|unrecognized request argument|extra inputs are not permitted"
    r"|model_not_found|(invalid|unknown|not a valid) model|model.{0,80} (does not exist|not found)"
    r"|api key not valid|(invalid|incorrect) api key|api.key.(invalid|expired)"
    r"|\b(temperature|top_p)\b",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance is too low|, limit: 0\b", re.IGNORECASE)
_OVER_A_WHOLE_LIMIT = re.compile(r"request too large for", re.IGNORECASE)
"""One request is more than the account may send in a minute, so no wait helps."""


class Kind(Enum):
    TRANSIENT = auto()
    RATE_LIMITED = auto()
    UNREACHABLE = auto()
    CONTEXT_FULL = auto()
    REFUSED = auto()
    """The key, the model's name, the address or a parameter is wrong."""
    REJECTED = auto()
    """This request is wrong."""


class Failure(Exception):
    """One attempt at a model call has failed."""

    def __init__(self, kind: Kind, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.may_pass = kind in (Kind.TRANSIENT, Kind.RATE_LIMITED, Kind.UNREACHABLE)
        """Whether it is worth sending again."""
        self.text = ""
        """The provider's whole reply, which may hold a key."""
        self.is_unusable_reply = False
        """Whether a reply came in the right dialect, but with an ending or an item that forbids its use."""
        self.has_side_effects = False
        """Whether the provider had called an MCP server by then, which a retry would hide and repeat."""
        self.advice = ""
        """What the user can do about it, if only the code that met the failure knows."""


def classify(status: int, body: str) -> Kind:
    """Return the kind of a provider's error, from its HTTP status and its body."""
    if _OUT_OF_CREDIT.search(body) or status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400:
        return Kind.REFUSED
    if _OVER_A_WHOLE_LIMIT.search(body):
        return Kind.REJECTED
    if status == 429 or (status == 200 and "rate_limit" in body):
        return Kind.RATE_LIMITED
    if _CONTEXT_FULL.search(body):
        return Kind.CONTEXT_FULL
    if status in (400, 422) and _WRONG_SETTING.search(body):
        return Kind.REFUSED
    return Kind.REJECTED if 400 <= status < 500 and status not in (408, 409) else Kind.TRANSIENT


def retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that a reply's headers ask us to wait."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0


def retry_delay(body: str) -> float:
    """Return the seconds that a reply's body asks us to wait, as Gemini's does."""
    found = re.search(r'"retryDelay": *"(\d+(?:\.\d+)?)s"', body)
    return float(found[1]) if found else 0
