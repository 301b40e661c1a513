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
    r"|model's context length is only|maximum prompt length is",
    re.IGNORECASE,
)
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.IGNORECASE)


class Kind(Enum):
    TRANSIENT = auto()
    RATE_LIMITED = auto()
    UNREACHABLE = auto()
    CONTEXT_FULL = auto()
    REFUSED = auto()
    """The key, the model's name or the address is wrong."""
    REJECTED = auto()
    """This request is wrong."""


class Failure(Exception):
    def __init__(self, kind: Kind, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.kind, self.status, self.retry_after = kind, status, retry_after


def classify(status: int, body: str) -> Kind:
    if _OUT_OF_CREDIT.search(body) or status in (401, 402, 403, 404, 405, 407) or 300 <= status < 400:
        return Kind.REFUSED
    if status == 429:
        return Kind.RATE_LIMITED
    if _CONTEXT_FULL.search(body):
        return Kind.CONTEXT_FULL
    return Kind.REJECTED if 400 <= status < 500 and status not in (408, 409) else Kind.TRANSIENT


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the provider asks us to wait."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
