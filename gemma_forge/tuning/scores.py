"""Scores with 95% intervals. A case's tries are alike, so the cases are the sample."""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Z = 1.96
RESAMPLES = 4000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def share_right(by_case: Sequence[float]) -> Estimate:
    """Wilson's interval, which errs wide for shares between 0 and 1."""
    share, size = statistics.fmean(by_case), len(by_case)
    pull = Z * Z / size
    middle = (share + pull / 2) / (1 + pull)
    reach = Z * math.sqrt(share * (1 - share) / size + pull / (4 * size)) / (1 + pull)
    return Estimate(share, max(middle - reach, 0), min(middle + reach, 1))


def gain(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """A paired bootstrap. One made-up win and one loss keep a few cases from looking certain."""
    gains = [ours - theirs for ours, theirs in zip(first, second, strict=True)]
    padded, dice = [*gains, 1, -1], random.Random(0)
    means = [statistics.fmean(dice.choices(padded, k=len(padded))) for _ in range(RESAMPLES)]
    cuts, value = statistics.quantiles(means, n=40), statistics.fmean(gains)
    return Estimate(value, min(cuts[0], value), max(cuts[-1], value))
