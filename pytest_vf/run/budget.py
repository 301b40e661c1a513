"""What the run has spent, against what it may."""

from pytest_vf.config.settings import Config


class Budget:
    def __init__(self, settings: Config) -> None:
        self._max_tokens, self._max_cost = settings.budget_tokens, settings.budget_cost
        self._tokens, self._cost = 0, 0.0

    def spend(self, model: str, tokens: int, cost: float | None) -> str | None:
        """Give the reason to stop, if there is one now."""
        self._tokens += tokens
        self._cost += cost or 0
        if self._max_tokens and self._tokens >= self._max_tokens:
            return f"The budget of {self._max_tokens:,} tokens is spent."
        if self._max_cost and cost is None:
            return f"A budget needs the cost of {model}, which is unknown. Set price.input and price.output."
        if self._max_cost and self._cost >= self._max_cost:
            return f"The budget of ${self._max_cost:g} is spent."
        return None
