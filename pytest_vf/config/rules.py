"""The keys that say what a run must achieve. Each may be set for the run, or under `[tasksets.NAME]`."""

from typing import Annotated, Literal

from pydantic import Field

from pytest_vf.config.base import Amount, Seconds, Settings, Table

Share = Annotated[float, Field(ge=0, le=1)]


class GateSettings(Settings):
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    margin: Annotated[float, Field(ge=0)] = 0.02
    max_error_rate: Share = 0
    min_coverage: Share = 0.9
    inconclusive: Literal["warn", "fail"] = "warn"
    allow_changed: bool = False
    allow_other_scorer: bool = False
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
    def needs_every_episode(self) -> bool:
        ceilings = (self.gate.max_mean_tokens, self.gate.max_mean_cost, self.gate.max_median_latency)
        return self.strict or {self.min_reward, self.gate.min_gain} != {None} or any(ceilings)

    @property
    def has_gate(self) -> bool:
        return bool(self.baseline) or self.needs_every_episode


def without_rules(table: Table) -> Table:
    return {key: value for key, value in table.items() if key not in Rules.model_fields}
