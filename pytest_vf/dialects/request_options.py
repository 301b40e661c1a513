"""The fields of a request besides its conversation, such as a seed.

Reading keeps every field that a dialect does not otherwise understand. So a translation either carries a
field or can name it as lost, and that holds for fields that providers add later too.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from pytest_vf.config.settings import Sampling
from pytest_vf.records.messages import Json

AMPLE_LIMIT = "a max_tokens of 8,192 or more"
SHARED_BY_OPENAI = (
    *("metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
BOOKKEEPING = frozenset(
    {
        *SHARED_BY_OPENAI,
        *(AMPLE_LIMIT, "cache_control", "client_metadata", "diagnostics", "include", "inference_geo"),
        *("labels", "reasoning.summary", "serviceTier", "stream_options", "thinking.display"),
        *("generationConfig.thinkingConfig.includeThoughts", "tools.cache_control"),
        *("tools.eager_input_streaming", "user_profile_id", "workspace_id"),
    }
)
"""These bear on the bill or on what is stored or shown, and not on what the model says."""
_OF_THE_TRANSPORT = ("model", "stream", "stream_options")
_AS_IF_UNSET: Json = {
    "background": False,
    "frequency_penalty": 0,
    "generationConfig.candidateCount": 1,
    "generationConfig.responseModalities": ["TEXT"],
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "truncation": "disabled",
}


def read_options(body: Json, known: Collection[str], paths: Mapping[str, str]) -> Json:
    """Return the body's fields that are not `known`, each under its name in `paths` or else its path."""
    names = {path: name for name, path in paths.items()}
    found: Json = {}

    def add(table: Json, prefix: str) -> None:
        for key, value in table.items():
            path = prefix + key
            if path in known or path in _OF_THE_TRANSPORT or value in (None, [], {}):
                continue
            name = names.get(path, path)
            if isinstance(value, dict) and any(other.startswith(f"{path}.") for other in (*known, *names)):
                add(value, f"{path}.")
            elif value != _AS_IF_UNSET.get(name):
                found[name] = value

    add(body, "")
    return found


def read_sampling(**asked: Any) -> tuple[Sampling, Json]:
    """Return the sampling that a request asks for, and as options the values that our settings do not allow.

    What a provider accepts is for it to say. LangChain.js sends a `top_p` of -1 for "not set".
    """
    try:
        return Sampling(**asked), {}
    except ValidationError as error:
        odd = {str(problem["loc"][0]) for problem in error.errors()}
    usual = {name: value for name, value in asked.items() if name not in odd}
    return Sampling(**usual), {name: value for name, value in asked.items() if name in odd}


def of_tools(tools: Iterable[Json], known: Collection[str]) -> Json:
    """Return the fields of these tools that are not `known`, as options named `tools.FIELD`."""
    return {
        f"tools.{key}": value for tool in tools for key, value in tool.items() if value and key not in known
    }


def with_field(body: Json, path: str, value: Any) -> Json:
    """Return a copy of the body with a value set at a dotted path."""
    key, _, rest = path.partition(".")
    if rest:
        value = with_field(body.get(key) or {}, rest, value)
    return body | {key: value}
