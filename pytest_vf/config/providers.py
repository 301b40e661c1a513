"""The providers that a model's name may start with, as in `groq:NAME`."""

from collections.abc import Mapping
from typing import NamedTuple


class KnownProvider(NamedTuple):
    """Where a built-in provider is, and how to speak to it."""

    origin: str | None
    """Its default address, or None if each user has their own."""
    key_variables: tuple[str, ...]
    url_variable: str | None = None
    path: str = ""
    """What is added to an address that does not hold a version yet."""
    dialects: tuple[str, ...] = ("chat",)
    key_header: str | None = None
    """The header for its key, if that is not the dialect's own."""
    renames: Mapping[str, str | None] = {}
    """Its own names for fields of chat completions. A field with None is left out of a request."""
    priced_as: str | None = None
    """Its id in genai-prices, if that is not its name."""
    other_url_variables: tuple[str, ...] = ()
    """Further variables in which frameworks look for its address."""
    token_variable: str | None = None
    """The variable in which its SDK looks for a bearer token. It is tried after `key_variables`."""

    @property
    def version(self) -> str:
        """The path that its API has below `origin`."""
        return "/v1" if self.dialects == ("messages",) else self.path


_OPENAIS = ("chat", "responses")
_MISTRALS = {"seed": "random_seed", "max_completion_tokens": "max_tokens", "stream_options": None}
PROVIDERS = {
    "openai": KnownProvider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        "",
        _OPENAIS,
        other_url_variables=("OPENAI_API_BASE",),
    ),
    "anthropic": KnownProvider(
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        "",
        ("messages",),
        token_variable="ANTHROPIC_AUTH_TOKEN",
    ),
    "openrouter": KnownProvider("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "ollama": KnownProvider("http://localhost:11434/v1", ()),
    "azure": KnownProvider(
        None,
        ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),  # its SDK prefers the token
        "AZURE_OPENAI_ENDPOINT",
        "/openai/v1",
        _OPENAIS,
        key_header="api-key",
        token_variable="AZURE_OPENAI_AD_TOKEN",
    ),
    "gemini": KnownProvider(
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta",
        ("gemini",),
        priced_as="google",
    ),
    "groq": KnownProvider("https://api.groq.com", ("GROQ_API_KEY",), "GROQ_BASE_URL", "/openai/v1"),
    "mistral": KnownProvider(
        "https://api.mistral.ai", ("MISTRAL_API_KEY",), "MISTRAL_BASE_URL", "/v1", renames=_MISTRALS
    ),
    "deepseek": KnownProvider("https://api.deepseek.com", ("DEEPSEEK_API_KEY",), "DEEPSEEK_BASE_URL"),
    "xai": KnownProvider(
        "https://api.x.ai", ("XAI_API_KEY",), "XAI_BASE_URL", "/v1", _OPENAIS, priced_as="x-ai"
    ),
    "together": KnownProvider("https://api.together.xyz", ("TOGETHER_API_KEY",), "TOGETHER_BASE_URL", "/v1"),
}
