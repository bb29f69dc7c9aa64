"""Compute scores with 95% confidence intervals.

The tries of one case are much alike, so the sample is the cases and not the tries.
"""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Z = 1.96
RESAMPLES = 4000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


def share_right(by_case: Sequence[float]) -> Estimate:
    """Estimate the share of right decisions, from each case's share.

    This is Wilson's interval. It is a little too wide when cases are only sometimes right.
    """
    share, size = statistics.fmean(by_case), len(by_case)
    correction = Z * Z / size
    middle = (share + correction / 2) / (1 + correction)
    margin = Z * math.sqrt(share * (1 - share) / size + correction / (4 * size)) / (1 + correction)
    return Estimate(share, max(middle - margin, 0), min(middle + margin, 1))


def gain(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """Estimate by how much the first scores beat the second, with a paired bootstrap.

    One made-up win and one made-up loss are added, so that a few cases do not look certain.
    """
    gains = [ours - theirs for ours, theirs in zip(first, second, strict=True)]
    padded, generator = [*gains, 1, -1], random.Random(0)
    means = [statistics.fmean(generator.choices(padded, k=len(padded))) for _ in range(RESAMPLES)]
    cuts, value = statistics.quantiles(means, n=40), statistics.fmean(gains)
    return Estimate(value, min(cuts[0], value), max(cuts[-1], value))
