"""Turns a prompt, as a task's author writes it, into messages."""

import base64
import mimetypes
from collections.abc import Iterable
from pathlib import Path

from pytest_vf.dialects.chat import read_message
from pytest_vf.dialects.dialect import WireError, reading
from pytest_vf.records.messages import Json, Message, image_part, simplest, text_part

Prompt = str | list[Json | str]
"""Text; messages as chat completions spells them; or the texts and images of one user message."""


def image(source: bytes | str | Path, media_type: str | None = None) -> Json:
    """An image for a prompt or a tool's result, from a file or from bytes (by default a PNG's)."""
    if not isinstance(source, bytes):
        media_type = media_type or mimetypes.guess_type(source)[0]
        source = Path(source).read_bytes()
    return image_part(f"data:{media_type or 'image/png'};base64,{base64.b64encode(source).decode()}")


def as_parts(pieces: Iterable[Json | str]) -> list[Json]:
    return [text_part(piece) if isinstance(piece, str) else piece for piece in pieces]


def to_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [Message(role="user", content=prompt)]
    try:
        with reading("a message of the prompt"):
            wires = as_parts(prompt)
            if all("type" in wire and "role" not in wire for wire in wires):
                wires = [{"role": "user", "content": wires}]
            messages = [read_message(wire) for wire in wires]
            if not any(message.text or message.images or message.parts for message in messages):
                raise WireError("the prompt has no content")
    except WireError as error:
        raise ValueError(str(error)) from None
    return messages


def wrap(messages: list[Message], template: str) -> list[Message]:
    """Put the last user message's text into the template. Other braces are left alone."""
    for index, message in reversed(list(enumerate(messages))):
        if message.role == "user":
            parts = [dict(part) for part in message.parts]
            if not any(part["type"] == "text" for part in parts):
                parts.append(text_part(""))
            last = [part for part in parts if part["type"] == "text"][-1]
            last["text"] = template.replace("{prompt}", last["text"])
            return [
                *messages[:index],
                message.model_copy(update={"content": simplest(parts)}),
                *messages[index + 1 :],
            ]
    return messages


def text_of(prompt: Prompt | None) -> str | None:
    """Return the text of all the prompt's messages, or None if there is no prompt."""
    return "\n\n".join(message.text for message in to_messages(prompt)) if prompt else None
