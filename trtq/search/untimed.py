"""Without a device: the most multiply-adds in INT8 that an error limit allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from trtq.runtime.values import Accuracy
from trtq.search.bracket import CLOSE_ENOUGH, next_allowance
from trtq.search.problem import FLOAT, Choice, Problem

_MOST_TRIALS = 4
_MOST_CONFIRMATIONS = 3
# Other samples give other figures, so a trial must pass with room to spare.
_ERROR_ROOM, _LOST_DETECTIONS, _ADDED_DETECTIONS = 0.9, 0.035, 0.07
_RETREAT = 0.5  # of the summed sensitivity


def plans_within(problem: Problem, trial: Callable[[Choice], Accuracy], limit: float) -> Iterator[Choice]:
    """Yield the best plan that `trial` passes, then safer ones to take if it fails its check; float last."""
    best, refused, int8 = FLOAT, math.inf, problem.everything
    for _ in range(_MOST_TRIALS):
        cost = problem.cost(int8)
        if int8 == best:
            break
        excess = _excess(trial(int8), limit)
        best, refused = (int8, refused) if excess <= 1 else (best, cost)
        if CLOSE_ENOUGH <= excess <= 1 or best == problem.everything:
            break
        int8 = _most_work_within(problem, next_allowance(cost, excess, problem.cost(best), refused))
    for _ in range(_MOST_CONFIRMATIONS):
        if best:
            yield best
            best = _most_work_within(problem, problem.cost(best) * _RETREAT)
    yield FLOAT


def _most_work_within(problem: Problem, allowance: float) -> Choice:
    macs = {layer.name: layer.macs for layer in problem.layers}
    chosen = FLOAT
    for group in sorted(
        problem.groups, key=lambda g: problem.cost(g) / max(sum(macs[name] for name in g), 1)
    ):
        if problem.cost(group) < allowance:
            chosen, allowance = chosen.union(group), allowance - problem.cost(group)
    return chosen


def _excess(accuracy: Accuracy, limit: float) -> float:
    """How many times too wrong a trial is."""
    excess, found = accuracy.error / (_ERROR_ROOM * limit), accuracy.detections
    if found is None or not found.reference:
        return excess
    lost, added = 1 - found.kept / found.reference, found.added / found.reference
    return max(excess, lost / _LOST_DETECTIONS, added / _ADDED_DETECTIONS)
