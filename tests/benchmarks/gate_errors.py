"""Prints the tables of docs/statistics.md. From tests/: python -m benchmarks.gate_errors"""

from itertools import product

from support.simulation import verdicts

TRIALS = 4000


def share(verdict, *args, **kwargs):
    both = (verdicts(*args, **kwargs, early=early, trials=TRIALS)[verdict] for early in (False, True))
    return " | ".join(f"{value:.1%}" for value in both)


if __name__ == "__main__":
    print("| Tasks | Rollouts | Pass or fail | with early stop | Continuous | with early stop |")
    for size in product((10, 50, 200), (1, 4)):
        shares = [share("regressed", *size, continuous=continuous) for continuous in (False, True)]
        print("|", " | ".join(map(str, [*size, *shares])), "|")
    print("\n| Tasks | Rollouts | 10 points caught | with early stop | 2 points passed | with early stop |")
    for size in ((50, 1), (100, 1), (100, 3), (200, 1), (200, 4)):
        shares = [share("regressed", *size, drop=0.1), share("pass", *size, drop=0.02)]
        print("|", " | ".join(map(str, [*size, *shares])), "|")
