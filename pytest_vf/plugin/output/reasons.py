"""The reasons of rewards, for the terminal and for JUnit."""

from collections import Counter, defaultdict

import pytest

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import PASSED, Episode
from pytest_vf.run.plan import Plan
from pytest_vf.text import clip, count, one_line, printable

_SHOWN = 5
_REMEMBERED = 1000
_LENGTH_IN_A_LINE = 200
_LENGTH_IN_JUNIT = 2000


class Reasons:
    def __init__(self, config: pytest.Config, plan: Plan) -> None:
        self._ranges = {cell.cell: cell.reward_ranges for cell in plan.cells}
        self._properties: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._with_a_message: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}
        config.pluginmanager.register(self)

    def add(self, nodeid: str, episode: Episode) -> None:
        for name, part in episode.rewards.items():
            if not part.reason:
                continue
            reason = redact(part.reason)
            self._properties[nodeid].append((f"reason.{name}", printable(clip(reason, _LENGTH_IN_JUNIT))))
            low, high = self._ranges[episode.cell].get(name, (0, 1))
            best = high if part.weight >= 0 else low
            if part.score == best or (episode.is_eval_test and name == PASSED):
                continue
            line = f"{name}: {clip(' '.join(reason.split()), _LENGTH_IN_A_LINE)}"
            if line in self._counts or len(self._counts) < _REMEMBERED:
                self._counts[line] += 1
                self._first[line] = min(self._first.get(line, episode.task.id), episode.task.id)

    def lines(self) -> list[str]:
        """Give the commonest reasons for a reward that is under its best."""
        common = sorted(self._counts, key=lambda line: (-self._counts[line], self._first[line]))
        if not common:
            return []
        lines = ["", "Why rewards fell short:"]
        for line in common[:_SHOWN]:
            tasks = self._first[line]
            if self._counts[line] > 1:
                tasks += f" and {self._counts[line] - 1:,} more"
            lines.append(one_line(f"  {tasks}, {line}"))
        if len(common) > _SHOWN:
            lines.append(f"  and {count(len(common) - _SHOWN, 'other reason')}")
        return lines

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Add the reasons to a test's last report, from which JUnit takes its properties."""
        if not report.passed and report.when == "call":
            self._with_a_message.add(report.nodeid)
        if report.when == "teardown" and report.nodeid in self._properties:
            properties = self._properties.pop(report.nodeid)
            repeated = "reason.passed" if report.nodeid in self._with_a_message else None
            report.user_properties = [*report.user_properties, *(p for p in properties if p[0] != repeated)]
