"""Writes a value out for a judge: a text as it is, messages and traces as a transcript, the rest as JSON.

The text is part of the cache's key. So a value is written in the same way in every run, and a trace of one
conversation has no numbers and no notes. Here is a trace of two:

    1. user: Pay Ada.

    2. assistant: calls pay({"to": "Ada"})

    [A new conversation begins.]

    3. user: Write a title.

    4. assistant: A payment

    [What follows goes on from message 2.]

    5. tool: Paid.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from pytest_vf.agents.function import is_an_sdk_response
from pytest_vf.dialects.chat import read_message
from pytest_vf.dialects.dialect import WireError, reading
from pytest_vf.grading.plain_data import RECORDS, leaves, plain
from pytest_vf.grading.reply_text import without_thoughts
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json, Message, image_part
from pytest_vf.records.trace import Trace, replies_in, unread_replies_in

_MESSAGE_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id"})
_THOUGHT_KEYS = frozenset({"reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"})
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
"""The types of the parts and items in which providers give a model's thoughts."""
_PORT = re.compile(r":\d+(?=/|$)")
_ABANDONED = "[A call was abandoned here before its reply was complete. What it said is not known.]"


class Display:
    """Writes out the values of one section, and collects the images and files that go with the text."""

    def __init__(self) -> None:
        self.attachments: list[Json] = []
        self.has_turns = False

    def text_of(self, value: Any) -> str:
        """Write any value, or raise a `TypeError` if JSON cannot hold it."""
        data = plain(value)
        if isinstance(data, str):
            return data
        if isinstance(data, Trace):
            return "\n\n".join(self._trace(data))
        if isinstance(data, Episode):
            return self.text_of([trace for trace in data.traces if not trace.grades])
        items = data if isinstance(data, list) else [data]
        if any(isinstance(item, Trace | Episode) for item in items):
            return "\n\n".join(map(self._one_of_several, items))
        if any(map(_message_in, items)):
            return "\n\n".join(self._conversation(items))
        parts = [item for item in items if not isinstance(item, str)]
        if parts and all(_is_text(part) or _attachment_in(part) for part in parts):
            return "\n".join(self._parts(items))
        return self._json(data)

    def reply_of(self, value: Any) -> str:
        """Write what is to be graded, without what the model only thought."""
        return without_thoughts(value) if isinstance(value, str) else self.text_of(value)

    def prompt_of(self, value: Any) -> str:
        """Write a question. One that only gives instructions and asks needs no speakers."""
        data = plain(value)
        if isinstance(data, list) and all(isinstance(item, str) for item in data):
            return "\n".join(data)
        if isinstance(data, list) and all(map(_only_asks, data)):
            messages = filter(None, map(_message_in, data))
            return "\n\n".join("\n".join(self._parts(message.parts)) for message in messages)
        return self.text_of(data)

    def _one_of_several(self, item: Any) -> str:
        title = f"[A trace of the role {item.agent}:]" if isinstance(item, Trace) else "[Next:]"
        return f"{title}\n\n{self.text_of(item)}"

    def _conversation(self, items: Sequence[Any]) -> Iterator[str]:
        """Yield a turn for each message. What is no chat message, such as a Responses item, is JSON."""
        before: list[Message] = []
        for item in items:
            if message := _message_in(item):
                yield self._turn(message, before, _other_keys(item))
                before.append(message)
            elif not _is_thought(item):
                yield self._json(item)

    def _trace(self, trace: Trace) -> Iterator[str]:
        """Yield the turns of all calls, a note of the calls that could not be read, and what came of it."""
        abandoned = _abandoned_after(trace)
        if len(trace.branches) > 1:
            yield from self._branches(trace, abandoned)
        else:
            messages = trace.messages
            for index, message in enumerate(messages):
                yield self._turn(message, messages[:index])
                yield from [_ABANDONED] * abandoned[index]
        yield from [_ABANDONED] * abandoned[None]
        if unread := unread_replies_in(trace):
            # Without ports, which differ from run to run.
            places = ", ".join(sorted({_PORT.sub("", place) for place in trace.unrecorded_calls}))
            yield f"[{unread} more of its calls could not be read, so what they did is not known: {places}]"
        if trace.answer is not None:
            yield f"final answer: {without_thoughts(trace.answer)}"
        if _has_own_output(trace):
            yield f"output of the app: {_indented(self.reply_of(trace.output))}"

    def _branches(self, trace: Trace, abandoned: Counter[int | None]) -> Iterator[str]:
        """Yield the numbered turns of several conversations. History that was shown before is only named.

        Otherwise an agent whose system prompt changes would seem to make each tool call again and again.
        """
        resent = _resent(trace)
        counter = itertools.count(1)
        numbers: dict[int | None, int] = {}
        first_shown: dict[Hashable, int] = {}
        repeats: list[int] = []
        previous = None
        for index in _in_order(trace):
            node = trace.nodes[index]
            key = _key_of(node.message)
            is_repeat = index in resent and key in first_shown
            if repeats and not (is_repeat and node.parent == previous):
                yield _sent_again(repeats)
                repeats = []
            if node.parent != previous:
                yield _branch_note(numbers.get(node.parent))
            if is_repeat:
                numbers[index] = first_shown[key]
                repeats.append(numbers[index])
            else:
                numbers[index] = next(counter)
                first_shown.setdefault(key, numbers[index])
                yield f"{numbers[index]}. {self._turn(node.message, trace.path_to(node.parent))}"
            yield from [_ABANDONED] * abandoned[index]
            previous = index
        if repeats:
            yield _sent_again(repeats)

    def _turn(self, message: Message, before: Sequence[Message], more: Json | None = None) -> str:
        self.has_turns = True
        text = "\n".join(self._parts(message.parts))
        if message.role == "assistant":
            text = without_thoughts(text)
        lines = []
        for own in message.provider_calls:
            if own.is_continued:
                lines.append(f"waits for its earlier call of {own.name}")
            else:
                lines.append(f"calls {own.name}({own.arguments}) at the provider")
            if own.result is not None or own.is_error:
                lines.append(f"which {'fails' if own.is_error else 'gives'}: {_indented(own.result or '')}")
        lines.append(text)
        lines += [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
        if more:
            lines.append(self._json(more))
        return _indented(f"{_speaker(message, before)}: " + "\n".join(filter(None, lines)))

    def _parts(self, parts: Sequence[Json | str]) -> Iterator[str]:
        for part in parts:
            if isinstance(part, str):
                yield part
            elif _is_text(part):
                yield part["text"]
            elif attachment := _attachment_in(part):
                self.attachments.append(attachment)
            elif not _is_thought(part):
                yield self._json(part)

    def _json(self, data: Any) -> str:
        return json.dumps(self._spelled(data), ensure_ascii=False)

    def _spelled(self, data: Any) -> Any:
        """Put a transcript in place of each record, and a label in place of each attachment."""
        if isinstance(data, RECORDS):
            return self.text_of(data)
        if attachment := _attachment_in(data):
            self.attachments.append(attachment)
            return f"[attachment {len(self.attachments)}]"
        if isinstance(data, dict):
            return {key: self._spelled(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._spelled(item) for item in data]
        return data


def _in_order(trace: Trace) -> list[int]:
    """Return the indices of the nodes, with each reply straight after its request.

    So calls that overlap are in the order in which they began, whichever of them ended first.
    """
    first_children: dict[int | None, int] = {}
    for index, node in enumerate(trace.nodes):
        first_children.setdefault(node.parent, index)
    replies = {node for node, _ in replies_in(trace)}

    def place(index: int) -> tuple[int, int]:
        parent = trace.nodes[index].parent
        # A request that added no message of its own has left no sign of when it began.
        if (
            index in replies
            and parent is not None
            and parent not in replies
            and first_children[parent] == index
        ):
            return parent, index
        return index, index

    return sorted(range(len(trace.nodes)), key=place)


def _abandoned_after(trace: Trace) -> Counter[int | None]:
    """Count the abandoned calls that follow each node. None stands for the end of the trace.

    Such a call does not name its request. That is one without a reply, or else the next call's own.
    """
    parents = {node.parent for node in trace.nodes}
    replies = {node for node, _ in replies_in(trace)}
    unanswered = [index for index in range(len(trace.nodes)) if index not in parents and index not in replies]
    counts: Counter[int | None] = Counter()
    for number, call in enumerate(trace.calls):
        if call.finish_reason != "abandoned":
            continue
        later = next((one.node for one in trace.calls[number:] if one.node is not None), None)
        if unanswered and (later is None or unanswered[0] < later):
            counts[unanswered.pop(0)] += 1
        else:
            counts[None if later is None else trace.nodes[later].parent] += 1
    return counts


def _resent(trace: Trace) -> set[int]:
    """Return the nodes that a request may have copied from another: all above a reply that no call made."""
    replies = {node for node, _ in replies_in(trace)}
    found: set[int] = set()
    for index, node in enumerate(trace.nodes):
        if node.message.role == "assistant" and index not in replies:
            found.update(trace.indices_to(index))
    return found - replies


def _key_of(message: Message) -> Hashable:
    """Return a key that a message shares with its copies, in which an agent may respell the arguments."""
    calls = tuple((call.id, call.name) for call in message.tool_calls)
    return message.role, message.name, repr(message.parts), calls, message.tool_call_id


def _sent_again(numbers: list[int]) -> str:
    if len(numbers) > 2 and numbers == list(range(numbers[0], numbers[-1] + 1)):
        return f"[Messages sent again as history: {numbers[0]} to {numbers[-1]}.]"
    return f"[Messages sent again as history: {', '.join(map(str, numbers))}.]"


def _branch_note(parent: int | None) -> str:
    if parent is None:
        return "[A new conversation begins.]"
    return f"[What follows goes on from message {parent}.]"


def _speaker(message: Message, before: Sequence[Message]) -> str:
    """Name a message's speaker. A tool's result names its call if it is not in the place of that call."""
    if message.role != "tool":
        return f"{message.role} ({message.name})" if message.name else message.role
    notes = []
    for place, earlier in enumerate(reversed(before)):
        if earlier.role != "tool":
            ids = [call.id for call in earlier.tool_calls]
            if message.tool_call_id in ids and ids[place : place + 1] != [message.tool_call_id]:
                notes.append(f"result of call {ids.index(message.tool_call_id) + 1}")
            elif message.name and not ids:
                notes.append(message.name)
            break
    if message.is_error:
        notes.append("failed")
    return f"tool ({', '.join(notes)})" if notes else "tool"


def _indented(text: str) -> str:
    # So that a reply cannot pass for another speaker's turn, or for one of our notes.
    return text.replace("\n", "\n  ")


def _has_own_output(trace: Trace) -> bool:
    """Whether the app's output tells the judge more than the last lines of the transcript do."""
    output = trace.output
    if output is None or trace.output_wraps_reply:
        return False
    if trace.calls and is_an_sdk_response(output):  # it holds thoughts, and ids that differ in each run
        with suppress(TypeError):
            if trace.last_reply and not isinstance(output, Iterator):
                return trace.last_reply not in leaves(plain(output))
        return False
    if isinstance(output, Iterator):  # reading it would use it up
        raise TypeError("trace.output is an iterator, which a judge cannot be shown. Make a list of it.")
    if trace.answer is None and len(trace.branches) > 1:  # the judge could not tell which reply it is
        return True
    return not _says(trace.last_reply, plain(output))


def _says(reply: str, output: Any) -> bool:
    """Whether an output is just this reply, or what its JSON gives."""
    spoken = without_thoughts(reply).strip()
    if isinstance(output, str):
        return without_thoughts(output).strip() == spoken
    with suppress(ValueError, RecursionError):
        return repr(json.loads(spoken)) == repr(output)
    return spoken == str(output)


def _message_in(item: Any) -> Message | None:
    """Return the message that this is, or None if it is other data."""
    if isinstance(item, Message):
        return item
    if not isinstance(item, dict) or "role" not in item or not item.keys() & {"content", "tool_calls"}:
        return None
    with suppress(WireError, ValueError), reading("a message"):
        message = read_message(item)
        if all(isinstance(part.get("type"), str) for part in message.parts):
            return message
    return None


def _other_keys(item: Json | Message) -> Json:
    """Return what a message holds beyond what we read, such as a citation or a legacy `function_call`."""
    if isinstance(item, Message):
        return {}
    known = _MESSAGE_KEYS | _THOUGHT_KEYS if item["role"] == "assistant" else _MESSAGE_KEYS
    return {key: one for key, one in item.items() if key not in known and one not in (None, [], {})}


def _only_asks(item: Any) -> bool:
    message = _message_in(item)
    if message is None or message.name or message.tool_calls or _other_keys(item):
        return False
    return message.role in ("system", "user")


def _is_text(item: Any) -> bool:
    match item:
        case {"type": "text" | "input_text" | "output_text", "text": str(), **rest}:
            return not any(rest[key] for key in rest.keys() - {"cache_control"})
    return False


def _is_thought(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _THOUGHTS


def _attachment_in(part: Any) -> Json | None:
    """Return an image, a file or a sound as chat completions spells it, or None for anything else."""
    if not isinstance(part, dict) or len(part.keys() - {"cache_control", "detail"}) != 2:
        return None
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return image_part(url)
        case {"type": "image_url" | "input_image", "image_url": str(url)}:
            return image_part(url)
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return image_part(url)
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return image_part(f"data:{kind};base64,{data}")
        case {"type": "file", "file": dict()} | {"type": "input_audio", "input_audio": dict()}:
            return dict(part)
    return None
