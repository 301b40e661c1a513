"""Turns chat messages into token ids and back, with the `renderers` package."""

import json
import threading
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pytest_vf.dialects.dialect import EarlierTokens, as_json_text, present
from pytest_vf.errors import Fault
from pytest_vf.records.messages import Json

_CALLABLE = ("ok", "unknown_tool", "invalid_json")
"""The statuses of the tool calls that reach the agent, which reports their faults. The others stay text."""


class Rendering:
    """One model's tokenizer and chat template. Its methods block, and may be called on any thread."""

    def __init__(self, tokenizer: str, renderer_config: str) -> None:
        try:
            import renderers
            from renderers.base import load_tokenizer

            self._tokenizer = load_tokenizer(tokenizer)
            config: Any = TypeAdapter(renderers.RendererConfig).validate_python(
                {"name": "auto"} | json.loads(renderer_config)
            )
            self._renderer = renderers.create_renderer(self._tokenizer, config)
        except Exception as error:
            reason = " ".join(str(error).split())[:400]
            if isinstance(error, ValidationError):  # its text starts with the names of all renderers
                reason = "; ".join(
                    f"{'.'.join(map(str, e['loc'])) or 'name'}: {e['msg']}" for e in error.errors()
                )
            advice = "Check tokens.tokenizer, a Hugging Face repository or a folder, and tokens.renderer."
            raise Fault(
                "provider", f"Cannot render for {tokenizer}: {reason}\n{advice}", fatal=True
            ) from None
        self._lock = threading.Lock()  # a fast tokenizer refuses a second user
        self.stop_ids: list[int] = self._renderer.get_stop_token_ids()

    def prompt_of(self, body: Json, earlier: EarlierTokens | None) -> list[int]:
        """Return the prompt for a chat completion's body. It starts with the `earlier` tokens if it can."""
        messages = [_plain(message) for message in body["messages"]]
        tools = body.get("tools")
        if tools and not getattr(self._renderer, "supports_tools", True):
            advice = (
                "Name the model's own in tokens.renderer.name, or a parser in tokens.renderer.tool_parser."
            )
            raise Fault("provider", f"The default renderer cannot read tool calls. {advice}", fatal=True)
        with self._lock:
            if earlier:
                last = max(at for at, message in enumerate(messages) if message["role"] == "assistant")
                if bridged := self._renderer.bridge_to_next_turn(*earlier, messages[last + 1 :], tools=tools):
                    return list(bridged.token_ids)
            whole = list(self._renderer.render_ids(messages, tools=tools, add_generation_prompt=True))
            return self._respelled(whole, earlier.prompt + earlier.reply) if earlier else whole

    def message_of(self, prompt: list[int], reply: list[int], body: Json) -> Json:
        """Return the assistant's message that the ids of a reply stand for."""
        with self._lock:
            parsed = self._renderer.parse_response(reply, prompt_ids=prompt, tools=body.get("tools"))
        text = parsed.content
        calls = []
        for call in parsed.tool_calls:
            if call.name and call.status in _CALLABLE:
                function = {"name": call.name, "arguments": as_json_text(call.arguments)}
                calls.append(present(id=call.id, function=function))
            else:
                text += call.raw
        for stop in body.get("stop") or ():  # the ids hold it, but no API shows it
            text = text.partition(stop)[0]
        return present(content=text, reasoning_content=parsed.reasoning_content, tool_calls=calls or None)

    def _respelled(self, whole: list[int], start: list[int]) -> list[int]:
        """Return `whole` so that it begins with the ids `start`, if that spells the same text.

        A model may split a text unlike its tokenizer, and a trainer needs the model's own split.
        """
        if whole[: len(start)] == start:
            return whole
        text = self._text(whole)
        rest = text.removeprefix(self._text(start))
        joined = start + self._tokenizer.encode(rest, add_special_tokens=False)
        return joined if self._text(joined) == text else whole

    def _text(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))


def _plain(message: Json) -> Json:
    if isinstance(message["content"], list):
        raise Fault("provider", "tokens.server takes only text. For images, use capture_tokens instead.")
    role = "system" if message["role"] == "developer" else message["role"]
    return message | {"role": role, "content": message["content"] or ""}
