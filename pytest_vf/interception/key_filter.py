"""Hides the keys in a model's replies from an agent, while its trace keeps what the model said.

A server can echo a key that it was sent, and that must reach no sandbox. No other secret is hidden here.
A model says one only if the task gave it, or by chance, and hiding it could then change the score.
"""

import re
from dataclasses import replace
from itertools import cycle

from pytest_vf.config.secrets import HIDDEN, redact_values, sent_keys_in
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.records.messages import Message


class KeyFilter:
    """Hides keys in the replies of one trace, and puts them back where the agent repeats a reply."""

    def __init__(self) -> None:
        self._originals: dict[tuple[str, ...], Message] = {}
        self._last_keys: list[str] = []

    def hide(self, request: Request, response: Response) -> Response:
        """Hide the keys in a reply. One that the agent has sent stays, since it has that already."""
        said = response.message
        native = response.native
        text = _text_of(said)
        if native:
            text += repr(native.body)
        keys = sent_keys_in(text)
        if not keys:
            return response
        sent = [message.text for message in request.messages if message.role != "assistant"]
        given = "\n".join([*sent, repr(request.tools)])
        keys = [key for key in keys if key not in given]
        shown = _without(said, keys)
        if shown != said:
            self._originals[_as_echoed(shown)] = said
            self._last_keys = sorted({key for key in keys if key in said.text}, key=said.text.find)
        if native:
            native = replace(native, body=redact_values(native.body, keys))
        return replace(response, message=shown, native=native)

    def restore_history(self, request: Request) -> Request:
        """Give the model back its earlier replies as it wrote them."""
        if not self._originals:
            return request
        return replace(request, messages=list(map(self._original_of, request.messages)))

    def restore_answer(self, answer: str) -> str:
        """Put the keys of the last reply that had any back into the agent's answer, which is scored."""
        keys = cycle(self._last_keys or [HIDDEN])
        return re.sub(re.escape(HIDDEN), lambda _: next(keys), answer)

    def _original_of(self, message: Message) -> Message:
        if message.role != "assistant":
            return message
        return self._originals.get(_as_echoed(message), message)


def without_foreign_keys(messages: list[Message], task: object) -> list[Message]:
    """Hide the keys in messages, except those that the task holds, which are there on purpose."""
    return [
        _without(message, [key for key in sent_keys_in(_text_of(message)) if key not in str(task)])
        for message in messages
    ]


def _without(message: Message, keys: list[str]) -> Message:
    return Message.model_validate(redact_values(message.model_dump(), keys)) if keys else message


def _text_of(message: Message) -> str:
    calls = (text for call in message.tool_calls for text in (call.id, call.name, call.arguments))
    return "\n".join([message.text, message.reasoning or "", *calls])


def _as_echoed(reply: Message) -> tuple[str, ...]:
    """Give what is left of a reply when an agent sends it back."""
    return (reply.text.strip(), *(call.id for call in reply.tool_calls))
