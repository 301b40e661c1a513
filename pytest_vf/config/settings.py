"""Every config key, with its type and default."""

import os
import re
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator

from pytest_vf.config import secrets
from pytest_vf.config.rules import Rules
from pytest_vf.config.shard import Shard
from pytest_vf.config.tables import Amount, Count, Names, Seconds, Settings, Table, merge
from pytest_vf.errors import ConfigError, suggest

CacheMode = Literal["auto", "offline", "refresh"]
DialectName = Literal["chat", "responses", "messages", "gemini"]
_GATEWAY = re.compile(
    r"http://([\w.-]+|\[[\da-fA-F:]+\])(:(?P<port>\d{1,5}))?(/(?P<secret>[\w-]{16,}))?/?", re.ASCII
)


def _is_http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("must start with http:// or https://")
    return url


HttpUrl = Annotated[str, AfterValidator(_is_http)]


class Sampling(Settings):
    """How the model samples. What is set here replaces what the agent asks for."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: Count | None = None
    reasoning_effort: str | None = None
    stop: Names | None = None
    extra: Table = {}


class Limits(Settings):
    max_turns: Count | None = None
    max_tokens: Count | None = None
    timeout: Seconds | None = 3600


class Provider(Settings):
    timeout: Seconds = 600
    retries: Annotated[int, Field(ge=0)] = 5
    stream: bool = False
    requests_per_minute: Amount | None = None


class Server(Settings):
    """An entry of `[providers]`: a provider of the user's own, or changes to a built-in one."""

    base_url: HttpUrl | None = None
    dialect: DialectName | None = None
    api_key_env: str | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], str] = {}
    """A value may name variables, as in "Bearer ${TOKEN}"."""


class Price(Settings):
    """US dollars for a million tokens."""

    input: Annotated[float, Field(ge=0)] | None = None
    output: Annotated[float, Field(ge=0)] | None = None
    cached: Annotated[float, Field(ge=0)] | None = None
    cache_write: Annotated[float, Field(ge=0)] | None = None
    search: Annotated[float, Field(ge=0)] | None = None
    """US dollars for a thousand searches that the provider runs."""


class Tokens(Settings):
    server: Literal["vllm", "llama.cpp"] | None = None
    """If set, the model is sent token ids, at this kind of server's route for them."""
    tokenizer: str | None = None
    """The tokenizer's name, which by default is the model's."""
    renderer: Table = {}

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class Local(Settings):
    quantization: str | None = None


class AgentSettings(Settings):
    """The keys that each role has for itself. At the top level they are the main role's."""

    base_url: HttpUrl | None = None
    dialect: DialectName | None = None
    api_key_env: str | None = None
    system_prompt: str | None = None
    prompt_template: str | None = None
    skills: Names = []
    capture_tokens: bool = False
    tokens: Tokens = Tokens()
    sampling: Sampling = Sampling()
    limits: Limits = Limits()
    provider: Provider = Provider()
    price: Price = Price()

    @property
    def records_tokens(self) -> bool:
        return self.capture_tokens or bool(self.tokens.server)

    @field_validator("prompt_template")
    @classmethod
    def _has_placeholder(cls, template: str | None) -> str | None:
        if template is not None and "{prompt}" not in template:
            raise ValueError("must contain {prompt}")
        return template


class RoleSettings(AgentSettings):
    model: str | None = None
    self_play: bool = False
    """Whether it shares the model under test."""
    trained: bool | None = None
    """Whether its traces give training samples. By default they do if it shares that model."""
    harness: str = "null"
    runtime: str | None = None
    """A runtime of its own. Without one, it shares the episode's."""


class RewardSettings(Settings):
    function: str | None = None
    weight: float | None = None
    range: tuple[float, float] | None = None


class Variant(AgentSettings):
    """The keys that may differ between the cells of one run."""

    model_map: dict[str, str] = {}
    agents: dict[str, Table] = {}
    rewards: dict[str, Table] = {}
    taskset: Table = {}
    tasksets: dict[str, Table] = {}
    harnesses: dict[str, Table] = {}
    runtimes: dict[str, Table] = {}


class Config(Variant, Rules):
    model: Names = []
    harness: Names = []
    runtime: Names = []
    variant: Names = []
    format: str | None = None
    benchmark: Names = []
    tasks: Count | None = None
    seed: int | None = None
    shard: str | None = None
    rollouts: Count = 1
    concurrency: Count = 64
    sandboxes: Count | None = None
    hook_timeout: Seconds | None = 1800
    budget_cost: Amount | None = None
    budget_tokens: Count | None = None
    cache: str | None = None
    cache_mode: CacheMode = "auto"
    cache_ignore: Names = []
    cache_hosts: Names = []
    gateway: str | None = None
    accept: bool = False
    diff: bool = False
    out: str | None = None
    resume: str | None = None
    rescore: str | None = None
    validating: bool = Field(default=False, alias="validate")
    local: Local = Local()
    providers: dict[str, Server] = {}
    variants: dict[str, Table] = {}

    @field_validator("providers")
    @classmethod
    def _can_be_named(cls, providers: dict[str, Server]) -> dict[str, Server]:
        for name in providers:
            if name in ("local", "replay") or ":" in name:
                raise ValueError(f"{name!r} cannot be the name of a provider")
        return providers

    @field_validator("shard")
    @classmethod
    def _is_a_shard(cls, text: str | None) -> str | None:
        return None if text is None else str(Shard.parse(text))

    @field_validator("gateway")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address is None:
            return None
        found = _GATEWAY.fullmatch(address)
        if not found or int(found["port"] or 0) > 65535:
            raise ValueError(
                "must be http://HOST, with :PORT and /SECRET if those are to be fixed. "
                "The secret needs at least 16 letters, digits, hyphens or underscores"
            )
        if found["secret"]:  # from here on, since a run stores its settings
            secrets.remember(found["secret"])
        return address

    @field_validator("cache_ignore")
    @classmethod
    def _are_patterns(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
        return patterns

    def under(self, variant: str | None) -> Self:
        """Return this config with a variant's overrides on top."""
        if variant is None:
            return self
        if variant not in self.variants:
            raise ConfigError(f"No variant {variant!r} under [variants]. {suggest(variant, self.variants)}")
        return self.model_validate(merge(self.model_dump(by_alias=True), self.variants[variant]))


@cache
def default_sandboxes() -> int:
    """Return how many sandboxes fit. Agents mostly wait, so four share a core. Each is allowed a GiB."""
    import psutil

    gibibytes: int = psutil.virtual_memory().total >> 30
    return max(2, min(4 * (os.cpu_count() or 1), gibibytes))
