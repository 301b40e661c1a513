"""Prints the tables of docs/explanation/statistics.md.

From tests/: python -m benchmarks.gate_errors [means] [suites] [calibration]
"""

import sys
from itertools import product

from support.calibration import coverage
from support.case_simulation import simulate
from support.simulation import verdicts

TRIALS = 4000
SUITE_TRIALS = 1000
UNCHANGED = {
    "Steady": "steady",
    "Typical": "typical",
    "Every case passes half of the time": "flaky",
    "Every case has the worst pass rate": "worst",
    "A noisy judge": "noisy judge",
    "An assert and three rewards": "several rewards",
    "A reward that is recorded half of the time": "sometimes recorded",
    "Rewards with a new name each time": "changing names",
}
WORSE = {
    "Steady, 10% worse": {"drop": 0.1},
    "Steady, 15% worse": {"drop": 0.15},
    "Steady, 10% worse, in eight files": {"drop": 0.1, "files": 8},
    "Steady, 15% worse, in eight files": {"drop": 0.15, "files": 8},
    "Steady, 10% worse, after twenty accepts": {"drop": 0.1, "accepts": 21},
    "Steady, with an accepted gain of that 15% reverted": {"drop": 0.15, "reverted": True},
    "Steady, and one case breaks": {"drop": 1, "only": {"t39"}},
    "Steady, and one case falls by half": {"drop": 0.5, "only": {"t39"}},
    "Steady, and four cases fall by half": {"drop": 0.5, "only": {"t36", "t37", "t38", "t39"}},
    "Typical, 15% worse": {"kind": "typical", "drop": 0.15},
    "A noisy judge, 15% worse": {"kind": "noisy judge", "drop": 0.15},
    "An assert and three rewards, 15% worse": {"kind": "several rewards", "drop": 0.15},
}


def share(verdict, *args, **kwargs):
    both = (verdicts(*args, **kwargs, early=early, trials=TRIALS)[verdict] for early in (False, True))
    return " | ".join(f"{value:.1%}" for value in both)


def means():
    print("| Tasks | Rollouts | Pass or fail | with early stop | Continuous | with early stop |")
    for size in product((10, 50, 200), (1, 4)):
        shares = [share("regressed", *size, continuous=continuous) for continuous in (False, True)]
        print("|", " | ".join(map(str, [*size, *shares])), "|")
    print("\n| Tasks | Rollouts | 10 points caught | with early stop | 2 points passed | with early stop |")
    for size in ((50, 1), (100, 1), (100, 3), (200, 1), (200, 4)):
        shares = [share("regressed", *size, drop=0.1), share("pass", *size, drop=0.02)]
        print("|", " | ".join(map(str, [*size, *shares])), "|")


def suites():
    print("| Unchanged suite | Red | Inconclusive | Episodes for each case | Drop that could go unseen |")
    for name, kind in UNCHANGED.items():
        found = simulate(kind, trials=SUITE_TRIALS)
        figures = f"{found.red:.1%} | {found.inconclusive:.1%} | {found.episodes:.2f} | {found.unseen:.2f}"
        print(f"| {name} | {figures} |", flush=True)
    print("\n| Worse suite | Red | Inconclusive |")
    for name, options in WORSE.items():
        found = simulate(**options, trials=SUITE_TRIALS)
        print(f"| {name} | {found.red:.1%} | {found.inconclusive:.1%} |", flush=True)


def calibration():
    print("| True mean | 200 episodes | 1,000 episodes |")
    for mean in (0.2, 0.5, 0.8, 0.95):
        print("|", mean, "|", " | ".join(f"{coverage(mean, n, trials=TRIALS):.1%}" for n in (200, 1000)), "|")


if __name__ == "__main__":
    for tables in (means, suites, calibration):
        if tables.__name__ in sys.argv[1:] or not sys.argv[1:]:
            tables()
            print()
