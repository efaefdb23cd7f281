"""Homing in on the summed sensitivity that an error limit allows."""

from __future__ import annotations

CLOSE_ENOUGH = 0.85  # of the limit
_AIM = 0.95  # since other samples give another error


def next_allowance(cost: float, excess: float, passed: float, refused: float) -> float:
    """After a plan of this cost had `excess` times the limit's error, between the costs known either way."""
    # Error grows as the root of the cost. Where that leads out of the bracket, halve the bracket.
    allowance = cost * (_AIM / max(excess, 1e-3)) ** 2
    return allowance if passed < allowance < refused else (passed + refused) / 2
