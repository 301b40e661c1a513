"""The keys that say what a run must achieve. Each may be set for the run, or under `[tasksets.NAME]`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pytest_vf.config.tables import Amount, Names, Seconds, Settings, Table, as_list, merge

Share = Annotated[float, Field(ge=0, le=1)]
_SINGLE_LIMITS = ("min_gain", "max_mean_tokens", "max_mean_cost", "max_median_latency", "max_p95_latency")
LIMITS = (*_SINGLE_LIMITS, "strict_tags", "rewards", "metrics")
"""The keys of `gate` that need no baseline."""


class Bounds(Settings):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


def _with_dotted_names(table: Any, prefix: str = "") -> Any:
    """Join the dots of a metric's name again, which TOML and `--vf-set` read as tables within tables."""
    if not isinstance(table, dict):
        return table
    found: Table = {}
    for key, value in table.items():
        if isinstance(value, dict):
            found = merge(found, _with_dotted_names(value, f"{prefix}{key}."))
        elif prefix:
            found = merge(found, {prefix[:-1]: {key: value}})
        else:
            raise ValueError(f"expected {key}.min or {key}.max")
    return found


BoundsByName = Annotated[dict[str, Bounds], BeforeValidator(_with_dotted_names)]


class GateSettings(Settings):
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    margin: Annotated[float, Field(ge=0)] = 0.02
    max_error_rate: Share = 0
    min_coverage: Share = 0.9
    inconclusive: Literal["warn", "fail"] = "warn"
    allow_changed: bool = False
    allow_other_scorer: bool = False
    allow_stale: bool = False
    min_gain: float | None = None
    max_mean_tokens: Amount | None = None
    max_mean_cost: Amount | None = None
    max_median_latency: Seconds | None = None
    max_p95_latency: Seconds | None = None
    max_confirmations: Annotated[int, Field(ge=0, le=1000)] = 20
    strict_tags: Names = []
    by: Annotated[list[Literal["reward", "tag"]], BeforeValidator(as_list)] = []
    rewards: BoundsByName = {}
    metrics: BoundsByName = {}

    def bounds(self) -> Iterator[tuple[str, str, str, float]]:
        """Yield each bound as the parts of its key, such as rewards, polite and min, and its value."""
        for section, table in (("rewards", self.rewards), ("metrics", self.metrics)):
            for name, bounds in table.items():
                for end, limit in bounds.model_dump(exclude_none=True).items():
                    yield section, name, end, limit


class Rules(Settings):
    """What a run must achieve to pass."""

    baseline: str | None = None
    min_reward: float | None = None
    strict: bool = False
    early_stop: bool = False
    confirm: bool | None = None
    """Whether suspects are played again. If it is not set, it is on for eval tests."""
    gate: GateSettings = GateSettings()

    @property
    def kinds(self) -> list[str]:
        """The gates that are set, each by its key."""
        limits = self.gate.model_dump(include=set(_SINGLE_LIMITS))
        limits |= {".".join(key): limit for *key, limit in self.gate.bounds()}
        own = {
            "baseline": self.baseline or None,
            "min_reward": self.min_reward,
            "strict": self.strict or self.gate.strict_tags or None,
        }
        return [kind for kind, value in (own | limits).items() if value is not None]

    @property
    def needs_every_episode(self) -> bool:
        """Whether some gate cannot pass on a run that stopped early."""
        return bool(self.confirm or self.gate.by) or any(kind != "baseline" for kind in self.kinds)

    @property
    def has_gate(self) -> bool:
        return bool(self.kinds)


def without_rules(table: Table) -> Table:
    """Return a config table without the keys that set a gate or accept a run."""
    return {key: value for key, value in table.items() if key not in (*Rules.model_fields, "accept")}
