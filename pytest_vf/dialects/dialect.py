"""A model call in no dialect's terms, and what a dialect must do to carry it.

A dialect is the wire format of one API. To send an Anthropic agent's call to an OpenAI server, `Messages`
reads the body into a `Request`, and `Chat` writes that as a body of its own. The reply goes the other way, as
a `Response`. What only the first dialect can say is listed in `Request.untranslatable`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from pydantic import ValidationError
from yarl import URL

from pytest_vf.config.settings import Sampling
from pytest_vf.config.tables import explain
from pytest_vf.dialects import sse
from pytest_vf.records.jsonl import parse_shallow
from pytest_vf.records.messages import Json, Message, Tool, text_part
from pytest_vf.records.trace import Usage

RELAYED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
MAX_REQUEST_BYTES = 64 << 20
TOO_LARGE = f"it is over the limit of {MAX_REQUEST_BYTES >> 20} MiB"


@dataclass
class Native:
    """JSON as it came, kept so that it can be relayed with its unknown fields."""

    dialect: str
    body: Json
    headers: dict[str, str] = field(default_factory=dict)


class EarlierTokens(NamedTuple):
    """The token ids of the call that gave a conversation's last reply."""

    prompt: list[int]
    reply: list[int]


@dataclass
class Request:
    """A call of the model before it is sent. An intercept hook may change `messages` and `tools`."""

    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: str | Json | None = None
    """`auto`, `none`, `required` or `{"name": ...}`."""
    parallel_tool_calls: bool | None = None
    response_format: Json | None = None
    """The format that the reply must have, as chat completions spells it."""
    sampling: Sampling = field(default_factory=Sampling)
    stream: bool = False
    native: Native | None = None
    untranslatable: list[str] = field(default_factory=list)
    """What it asks for that only its own dialect can express."""
    rewritten: bool = False
    """Whether the messages or tools are no longer those of `native`."""
    has_intercepts: bool = False
    """Whether a hook may have changed an earlier request or reply, even if it left this request alone."""
    resumes: bool = False
    """Whether it asks for the rest of a paused reply to the same messages."""
    options: Json = field(default_factory=dict)
    """Its other fields, such as `seed`. Those that chat completions has go by their names there."""
    earlier_tokens: EarlierTokens | None = None


@dataclass
class Response:
    """The model's answer before the agent gets it. An intercept hook may change `message`."""

    message: Message
    finish_reason: str
    """`stop`, `tool_calls`, `length`, `content_filter`, or `paused` if it waits to be asked to go on."""
    usage: Usage | None = None
    logprobs: list[float] | None = None
    native: Native | None = None
    seconds: float = 0
    attempts: int = 1
    tokens: tuple[list[int], list[int]] | None = None
    """The ids of the prompt and of the reply, if the server gave them."""
    replayed: bool = False
    stale: bool = False


class WireError(Exception):
    """The JSON is not what its dialect prescribes, or it reports a failure."""

    def __init__(self, message: str, error: Any = None) -> None:
        super().__init__(message)
        self.error = error


class UnusableReply(WireError):
    """A reply of this dialect that must not be scored, because of its ending or an item that is unknown."""


class Dialect(ABC):
    """The wire format of one API: how its requests, replies, streams and errors are read and written."""

    name: ClassVar[str]
    route: ClassVar[str]
    """The path below the API's base URL."""
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    conversation: ClassVar[tuple[str, ...]]
    """The fields of a request that `write_request` writes anew."""
    option_paths: ClassVar[Mapping[str, str]]
    """Where each of the `Request.options` that it can take stands in a body."""

    def fields_in(self, url: URL) -> Json | None:
        """Return the fields that a request's URL adds to its body, or None if the URL is not of this API."""
        return {} if url.path.rstrip("/").endswith(self.route) else None

    def address(self, base: URL, body: Json) -> tuple[URL, Json]:
        """Return the URL to send a request to, and the body to send."""
        path = base.path.rstrip("/").removesuffix(self.route)
        return base.with_path(path + self.route).with_query(base.query), body

    @abstractmethod
    def read_request(self, body: Json) -> Request: ...

    @abstractmethod
    def write_request(self, request: Request) -> Json:
        """Write the conversation and its tools as a body. `impose` adds the sampling."""

    def lost_from(self, request: Request) -> Iterator[str]:
        """Name each thing in the request that `write_request` cannot say."""
        has_names = any(message.name and message.role != "tool" for message in request.messages)
        if has_names and self.name != "chat":
            yield "the name of a message"
        if self.name not in ("chat", "responses"):
            parts = (part for message in request.messages for part in message.parts)
            if any(
                part["image_url"].get("detail", "auto") != "auto" for part in parts if "image_url" in part
            ):
                yield "the detail of an image"

    def completed(self, body: Json) -> Json:
        """Add the fields that the API demands and no one has set. This is the last step in making a body."""
        return body

    @abstractmethod
    def impose(self, body: Json, sampling: Sampling) -> Json:
        """Return a copy of a request's body, with what `sampling` sets."""

    @abstractmethod
    def read_response(self, body: Json) -> Response: ...

    @abstractmethod
    def write_response(self, response: Response, request: Json) -> Json: ...

    def body_of(self, response: Response, request: Json) -> Json:
        """Return a reply's body in this dialect: as the provider sent it if possible, or else translated."""
        if response.native and response.native.dialect == self.name:
            return response.native.body
        return self.write_response(response, request)

    @abstractmethod
    def read_stream(self, events: list[str]) -> Json:
        """Join the events of a whole stream into the body of a reply."""

    @abstractmethod
    def write_stream(self, body: Json, request: Json) -> Iterator[bytes]: ...

    def write_error(self, status: int, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def write_stream_error(self, status: int, message: str) -> bytes:
        return sse.event(self.write_error(status, message))

    def with_stream(self, body: Json) -> Json:
        return {**body, "stream": True}

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn the ways in which misshapen JSON breaks a reader into one error."""
    try:
        yield
    except KeyError as error:
        raise WireError(f"{what} lacks {error}") from None
    except ValidationError as error:
        raise WireError(f"{what} is malformed: {explain(error, Message)[0]}") from None
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise WireError(f"{what} is malformed: {error}") from None


def raise_if_error(body: Json) -> None:
    if error := body.get("error"):
        raise WireError(error_text(error), error)


def error_text(error: Any) -> str:
    if isinstance(error, dict) and isinstance(error.get("message"), str):
        # OpenRouter says only "Provider returned error", and keeps that provider's own words here.
        metadata = error.get("metadata")
        cause = metadata.get("raw") if isinstance(metadata, dict) else None
        return f"{error['message']}: {error_text(cause)}" if cause else str(error["message"])
    return error if isinstance(error, str) else json.dumps(error)


def present(**fields: Any) -> Json:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def as_json_text(arguments: Any) -> str:
    """Return a tool call's arguments as text. Some servers send an object or nothing."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)


def as_object(arguments: str) -> Json:
    """Parse a tool call's arguments. Bad ones are wrapped in an object that the agent will refuse."""
    with suppress(ValueError, RecursionError):
        value = parse_shallow(arguments.strip() or "{}")
        if isinstance(value, dict):
            return value
    return {"invalid_json": arguments}


def split_system(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """Return the system messages that open a conversation, and the rest of it."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    return system, messages[len(system) :]


def schema_format(schema: Json) -> Json:
    """Return the `response_format` that asks for a reply of this schema."""
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def result_parts(result: Message) -> list[Json]:
    """Return the parts of a tool's result, with a failure said in words, since some APIs have no flag."""
    if not result.is_error:
        return result.parts
    return [text_part(f"Error: {result.text}"), *(part for part in result.parts if part["type"] != "text")]
