"""Percentiles of run times, and confidence bounds on them that assume no distribution."""

from __future__ import annotations

import math
from typing import Sequence

from trtq.runtime.errors import InputError

_RISK = 0.05  # that the true percentile is above its bound


def percentile_of(ordered: Sequence[float], percent: float) -> float:
    """With no interpolation, as trtexec reports it."""
    return ordered[len(ordered) - 1 - math.floor(round((100 - percent) * len(ordered) / 100, 6))]


def least_runs(percent: float) -> int:
    """The fewest runs that give a bound, which is then the slowest of them."""
    if not 0 < percent <= 99.99:
        raise InputError(f"--percentile is {percent:g}. Give one above 0 and at most 99.99, such as 95.")
    return math.ceil(math.log(_RISK) / math.log(percent / 100))


def upper_bound(ordered: Sequence[float], percent: float) -> float:
    """The first of the sorted times that is at or above the true percentile with 95% confidence."""
    runs, share = len(ordered), percent / 100
    # The k-th time is below the percentile only if k or more runs are, and their number is binomial.
    risk = 0.0
    for k in range(runs, 0, -1):
        ways = math.lgamma(runs + 1) - math.lgamma(k + 1) - math.lgamma(runs - k + 1)
        risk += math.exp(ways + k * math.log(share) + (runs - k) * math.log1p(-share))
        if risk > _RISK:
            return ordered[k] if k < runs else math.inf
    return ordered[0]
