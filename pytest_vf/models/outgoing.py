"""The body that goes to a provider: the agent's own if it speaks the same dialect, and else a translation."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.dialect import Dialect, Request, WireError
from pytest_vf.dialects.request_options import BOOKKEEPING, SHARED_BY_OPENAI, with_field
from pytest_vf.errors import Fault
from pytest_vf.records.messages import Json

Setting = tuple[str, str]
"""The name of an option, and its value as JSON. A model may refuse one effort and take another."""
_STRICT = "a tool's strict"
_NAMES_IN_ERRORS = {
    "reasoning_effort": "effort|thinking|reasoning",
    "frequency_penalty": "frequency.?penalty|penalty is not",
    "presence_penalty": "presence.?penalty|penalty is not",
    "top_k": "top.?k",
    _STRICT: "strict|validated|invalid schema for function",
}
"""What providers' errors call an option, besides its name."""


@dataclass
class Outgoing:
    """A request as it is sent to a provider."""

    dialect: Dialect
    body: Json = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    lost: list[str] = field(default_factory=list)
    """What the request asks for and the body does not."""
    optional: list[Setting] = field(default_factory=list)
    """What may be left out if the provider refuses it. That is never something that the user has set."""
    refused: Collection[Setting] = ()
    """What the provider has refused before."""
    has_our_limit: bool = False
    """Whether `max_tokens` is there only because the API demands one."""
    has_our_thinking: bool = False
    """Whether we chose the field `thinking`, for an effort. Otherwise it is the agent's or the user's own."""
    former_body: Json | None = None
    """The body with the dialect's usual `max_tokens`, if that has been raised."""

    def admits(self, name: str, value: Any) -> bool:
        """Whether an option may be sent. Either way it is noted, as `optional` or as `lost`."""
        text = "" if name in BOOKKEEPING else json.dumps(value)  # one of those is refused with any value
        setting = (name, text)
        if setting in self.refused:
            self.lost.append(name)
            return False
        self.optional.append(setting)
        return True

    def named_in(self, complaint: str) -> set[Setting]:
        """Return the optional settings that a provider's error names."""
        named = set()
        for name, value in self.optional:
            pattern = _NAMES_IN_ERRORS.get(name, rf"\b(random_)?{name}\b")
            if re.search(pattern, complaint, re.IGNORECASE):
                named.add((name, value))
        return named


def prepare(
    request: Request,
    sampling: Sampling,
    model: str,
    dialect: Dialect,
    *,
    may_relay: bool = True,
    stream: bool = False,
    asks_for_caching: bool = False,
    refused: Collection[Setting] = (),
) -> Outgoing:
    """Write a request in a provider's dialect. `sampling` is the user's, and wins over the request's own."""
    out = Outgoing(dialect, refused=refused)
    native = request.native
    named = {"model": model} if model else {}  # an app may leave the choice to its server
    try:
        if native and native.dialect == dialect.name and may_relay:
            body = _relayed(out, request, native.body | named)
            out.headers = native.headers
        else:
            body = _translated(out, request, sampling, named)
        is_relayed = native and native.dialect == dialect.name
        is_written_by_us = request.rewritten or not is_relayed
        if asks_for_caching and is_written_by_us and dialect.name == "messages":
            body = {"cache_control": {"type": "ephemeral"}} | body
        if stream:
            body = dialect.with_stream(body)
        body = {
            name: value
            for name, value in body.items()
            if name not in BOOKKEEPING or name in sampling.extra or out.admits(name, value)
        }
        body = dialect.impose(body, sampling)
        out.body = dialect.completed(body) | named
        if dialect.name == "messages":
            out.has_our_limit = "max_tokens" not in body
            is_the_agents = is_relayed and not sampling.reasoning_effort
            out.has_our_thinking = not (is_the_agents or "thinking" in sampling.extra)
    except WireError as error:
        raise Fault("harness", f"The request cannot be sent in the {dialect.name} dialect: {error}") from None
    return out


def _relayed(out: Outgoing, request: Request, body: Json) -> Json:
    """Return the agent's own body, with its conversation written anew if a hook has changed that."""
    if not request.rewritten:
        return body
    out.lost += [name for name in request.options if name.startswith("tools.")]
    rest = {name: value for name, value in body.items() if name not in out.dialect.conversation}
    return out.dialect.impose(_written(out.dialect, request) | rest, request.sampling)


def _translated(out: Outgoing, request: Request, imposed: Sampling, named: Json) -> Json:
    """Return a body written from the request alone, with those options that the dialect has."""
    dialect = out.dialect
    paths = dict(dialect.option_paths)
    if request.native and (request.native.dialect, dialect.name) == ("chat", "responses"):
        paths |= {name: name for name in SHARED_BY_OPENAI}
    if any(tool.strict for tool in request.tools) and not out.admits(_STRICT, True):
        request = replace(request, tools=[tool.model_copy(update={"strict": None}) for tool in request.tools])
    body = _written(dialect, request) | named
    sampling = request.sampling
    out.lost += dialect.lost_from(request)
    for name, value in request.options.items():
        if name == "reasoning_effort":
            if not imposed.reasoning_effort and out.admits(name, value):
                sampling = sampling.model_copy(update={name: str(value)})
        elif name not in paths:
            out.lost.append(name)
        elif name in BOOKKEEPING or out.admits(name, value):
            body = with_field(body, paths[name], value)
    return dialect.impose(body, sampling)


def _written(dialect: Dialect, request: Request) -> Json:
    if request.untranslatable:
        raise WireError(f"it uses {request.untranslatable[0]}")
    return dialect.write_request(request)
