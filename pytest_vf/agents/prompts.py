"""From a prompt as authors write it to messages."""

from pytest_vf.dialects.base import WireError, reading
from pytest_vf.dialects.chat import read_message
from pytest_vf.records.messages import Json, Message, simplest, text_part

Prompt = str | list[Json]


def to_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [Message(role="user", content=prompt)]
    try:
        with reading("a message of the prompt"):
            messages = [read_message(message) for message in prompt]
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
            return [*messages[:index], Message(role="user", content=simplest(parts)), *messages[index + 1 :]]
    return messages
