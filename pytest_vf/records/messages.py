"""The messages of a conversation, the same for every dialect."""

from operator import not_
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

MCP_NAME = "vf"
MCP_PREFIX = f"mcp__{MCP_NAME}__"
"""What agent programs put before the names of a task's tools."""

_SPELLINGS = {"input_schema": "parameters", "inputSchema": "parameters"}

Json = dict[str, Any]
Content = str | list[Json] | None
"""Text, or parts as chat completions spells them: `text`, `image_url` and so on."""


class Tool(BaseModel):
    """The description of a tool that a model gets. `parameters` is a JSON Schema.

    `vf.Tool.model_validate(spec)` makes one from a dict in the form of OpenAI, Anthropic or MCP.
    """

    name: str
    description: str = ""
    parameters: Json = {"type": "object", "properties": {}}
    strict: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    """Whether the provider is to hold the arguments to the schema."""

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, spec: Any) -> Any:
        if not isinstance(spec, dict):
            return spec
        if isinstance(spec.get("function"), dict):
            spec = spec["function"]
        return {_SPELLINGS.get(key, key): value for key, value in spec.items() if value is not None}


class ToolCall(BaseModel):
    id: str
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be valid JSON."""


class ProviderCall(ToolCall):
    """A tool call that the provider deals with itself, such as a web search or a call to an MCP server."""

    result: str | None = None
    """What the tool gave, without images and encrypted data. None if the reply does not say."""
    is_error: bool = False
    is_continued: bool = Field(default=False, exclude_if=not_)
    """Whether an earlier reply began this call, under the same id."""


class Message(BaseModel):
    """One message of a conversation, in a form that is the same for every provider."""

    role: Literal["system", "user", "assistant", "tool"]
    content: Content = None
    name: str | None = Field(default=None, exclude_if=not_)
    is_developer: bool = Field(default=False, exclude_if=not_)
    """For a system message: whether it was written with OpenAI's role `developer`."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    """The calls that the agent is to run."""
    provider_calls: list[ProviderCall] = Field(default_factory=list, exclude_if=not_)
    """The calls that the provider took on while the model wrote this reply. No agent may run them."""
    tool_call_id: str | None = None
    is_error: bool = False
    """For a tool's result: whether the call failed."""
    reasoning: str | None = None
    provider_state: Json | None = None
    """By dialect, what the provider wants back with this message, such as signed reasoning."""

    @property
    def parts(self) -> list[Json]:
        """The content as a list of parts, as OpenAI's chat completions spell them."""
        if isinstance(self.content, list):
            return self.content
        return [text_part(self.content)] if self.content else []

    @property
    def text(self) -> str:
        """The text of the content, without images or reasoning. It is empty if there is none."""
        if isinstance(self.content, list):
            return "\n".join(part["text"] for part in self.content if part["type"] == "text")
        return self.content or ""

    @property
    def images(self) -> list[str]:
        """The URL of each image, which is often a `data:` URL."""
        return [part["image_url"]["url"] for part in self.parts if part["type"] == "image_url"]


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def split_data_url(url: str) -> tuple[str, str] | None:
    """Return the media type and the base64 text of a `data:` URL, or None for any other URL."""
    head, _, data = url.partition(";base64,")
    if not url.startswith("data:") or not data:
        return None
    media_type = head.removeprefix("data:").partition(";")[0]
    return media_type, data


def simplest(parts: list[Json]) -> Content:
    """Return a lone text as a string, since agents switch between that and a list from turn to turn."""
    if len(parts) == 1 and parts[0]["type"] == "text":
        return str(parts[0]["text"])
    return parts or None
