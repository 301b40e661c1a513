import random
from statistics import fmean

import pytest
from sklearn import metrics

from pytest_vf.stats.calibration import kappa
from pytest_vf.stats.figures import MEASURES, confusion_of, figures_for
from pytest_vf.stats.intervals import intervals
from support.calibration import coverage


@pytest.mark.parametrize("seed", range(20))
def test_f1_and_kappa(seed):
    source = random.Random(seed)
    gold = source.choices("abcd", [8, 4, 2, 1], k=source.randint(5, 200))
    given = [label if source.random() < 0.6 else source.choice("abcxy") for label in gold]
    pairs = list(zip(gold, given, strict=True))
    figures, labels = figures_for("r", pairs), sorted({*gold, *given})
    macro = metrics.precision_recall_fscore_support(gold, given, average="macro", zero_division=0)
    each = metrics.precision_recall_fscore_support(gold, given, average=None, zero_division=0)
    for at, what in enumerate(MEASURES):
        assert figures[f"r.macro_{what}"] == pytest.approx(macro[at])
        assert figures[f"r.{gold[0]}.{what}"] == pytest.approx(each[at][labels.index(gold[0])])
    ours = [[confusion_of(pairs).get(row, {}).get(column, 0) for column in labels] for row in labels]
    assert ours == metrics.confusion_matrix(gold, given).tolist()
    one, other = ([label == "a" for label in side] for side in (gold, given))
    assert kappa(one, other) == pytest.approx(metrics.cohen_kappa_score(one, other))


@pytest.mark.parametrize(("true_mean", "tasks"), [(0.5, 200), (0.8, 1000)])
def test_the_corrected_interval_covers_the_true_mean(true_mean, tasks):
    assert 0.93 <= coverage(true_mean, tasks) <= 0.97


def test_a_bootstrap_draws_a_tasks_rollouts_and_a_clusters_tasks_together():
    def width(items):
        low, high = intervals(items, lambda drawn: {"mean": fmean(drawn)})["mean"]
        return high - low

    assert width([(f"t{n}", None, n % 2) for n in range(400)]) == pytest.approx(2 * 1.96 * 0.5 / 20, rel=0.1)
    for items in (
        [(f"t{n % 100}", None, n % 2) for n in range(400)],
        [(f"t{n}", f"k{n % 100}", n % 2) for n in range(400)],
    ):
        assert width(items) == pytest.approx(2 * 1.96 * 0.5 / 10, rel=0.1)
