"""Hides the keys in a model's replies from an agent, while its trace keeps what the model said."""

import re
from dataclasses import replace
from itertools import cycle

from pytest_vf.config.secrets import HIDDEN, keys_in, redact_values
from pytest_vf.dialects.base import Request, Response
from pytest_vf.records.messages import Message


class KeyFilter:
    def __init__(self) -> None:
        self._originals: dict[tuple[str, ...], Message] = {}
        self._last_keys: list[str] = []

    def hide(self, request: Request, response: Response) -> Response:
        """A key that a tool gave to the agent stays: a task may pass one in, for the agent to use."""
        said, native = response.message, response.native
        if not (keys := keys_in(_text_of(said) + (repr(native.body) if native else ""))):
            return response
        results = "\n".join(message.text for message in request.messages if message.role == "tool")
        keys = [key for key in keys if key not in results]
        shown = _without(said, keys)
        if shown != said:
            self._originals[_as_echoed(shown)] = said
            self._last_keys = sorted({key for key in keys if key in said.text}, key=said.text.find)
        hidden = native and replace(native, body=redact_values(native.body, keys))
        return replace(response, message=shown, native=hidden)

    def restore_history(self, request: Request) -> Request:
        if not self._originals:
            return request
        messages = [
            self._originals.get(_as_echoed(m), m) if m.role == "assistant" else m for m in request.messages
        ]
        return replace(request, messages=messages)

    def restore_answer(self, answer: str) -> str:
        keys = cycle(self._last_keys or [HIDDEN])
        return re.sub(re.escape(HIDDEN), lambda _: next(keys), answer)


def without_foreign_keys(messages: list[Message], task_prompt: object) -> list[Message]:
    """A key in the task's own prompt is there on purpose."""
    return [
        _without(message, [key for key in keys_in(_text_of(message)) if key not in str(task_prompt)])
        for message in messages
    ]


def _without(message: Message, keys: list[str]) -> Message:
    return Message.model_validate(redact_values(message.model_dump(), keys)) if keys else message


def _text_of(message: Message) -> str:
    calls = (text for call in message.tool_calls for text in (call.id, call.name, call.arguments))
    return "\n".join([message.text, message.reasoning or "", *calls])


def _as_echoed(reply: Message) -> tuple[str, ...]:
    return (reply.text.strip(), *(call.id for call in reply.tool_calls))
