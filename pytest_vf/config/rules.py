"""The keys that say what a run must achieve. Each may be set for the run, or under `[tasksets.NAME]`."""

from typing import Annotated, Literal

from pydantic import Field

from pytest_vf.config.base import Amount, Seconds, Settings, Table

Share = Annotated[float, Field(ge=0, le=1)]
LIMITS = ("min_gain", "max_mean_tokens", "max_mean_cost", "max_median_latency")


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


class Rules(Settings):
    baseline: str | None = None
    min_reward: float | None = None
    strict: bool = False
    early_stop: bool = False
    gate: GateSettings = GateSettings()

    @property
    def kinds(self) -> list[str]:
        """The gates that are set, each by its key."""
        limits = self.gate.model_dump(include=set(LIMITS))
        own = {
            "baseline": self.baseline or None,
            "min_reward": self.min_reward,
            "strict": self.strict or None,
        }
        return [kind for kind, value in (own | limits).items() if value is not None]

    @property
    def needs_every_episode(self) -> bool:
        return any(kind != "baseline" for kind in self.kinds)

    @property
    def has_gate(self) -> bool:
        return bool(self.kinds)


def without_rules(table: Table) -> Table:
    return {key: value for key, value in table.items() if key not in Rules.model_fields}
