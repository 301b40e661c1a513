"""What a sample is worth when some of its tasks are not independent."""

import math
from collections import defaultdict
from collections.abc import Sequence

Clusters = Sequence[str | None]
"""Each task's cluster, where None is a cluster of its own. It is empty if every task stands alone."""


def as_independent(values: Sequence[float], clusters: Clusters) -> tuple[float, float]:
    """Return the size and the variance of an independent sample that would say as much about the mean.

    Clusters of one size count as one task each, with their mean as its value.
    """
    count = len(values)
    mean = math.fsum(values) / count
    members: dict[str | int, list[float]] = defaultdict(list)
    for at, value in enumerate(values):
        cluster = clusters[at] if clusters else None
        members[cluster or at].append(value - mean)
    size = count**2 / sum(len(one) ** 2 for one in members.values())
    squares = math.fsum(math.fsum(one) ** 2 for one in members.values())
    return size, size * squares / count**2
