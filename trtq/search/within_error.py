"""The other direction: the fastest plan within an error."""

from __future__ import annotations

import math
from collections.abc import Callable

from trtq.search.bracket import CLOSE_ENOUGH, next_allowance
from trtq.search.estimate import estimate_times
from trtq.search.problem import FLOAT, Choice, Problem
from trtq.search.profile import faster_untried
from trtq.search.solver import Solver
from trtq.search.trials import Trials

MAX_FITS = 4
BUILDS_PER_FIT = 2
AS_FAST = 1.03  # timings this close hardly tell two plans apart
MUCH_LESS = 0.8  # a plan with this share of another's sensitivity is worth a build


def fastest_within(
    problem: Problem,
    trials: Trials,
    error_of: Callable[[Choice], float],
    limit: float,
    refuted: Choice | None = None,
) -> Choice:
    """Sensitivities only rank plans. `error_of` fits one, which tells how much of them the limit allows.

    `refuted` is a plan already found too wrong. The search starts below it, and makes fewer fits.
    """
    best = FLOAT
    errors: dict[Choice, float] = {}
    passed, allowance, refused = 0.0, math.inf, math.inf
    for _ in range(MAX_FITS - bool(refuted)):
        int8 = refuted if refuted and not errors else _fastest_up_to(problem, trials, allowance)
        if int8 == FLOAT or int8 in errors:
            break
        error, cost = errors.setdefault(int8, error_of(int8)), problem.cost(int8)
        if error <= limit and int8 != refuted:
            best, passed = int8, cost
            if error >= CLOSE_ENOUGH * limit or refused == math.inf:
                break
        else:
            refused = cost
        allowance = next_allowance(cost, error / limit if limit else math.inf, passed, refused)
    return best


def _fastest_up_to(problem: Problem, trials: Trials, cost: float) -> Choice:
    for _ in range(BUILDS_PER_FIT):
        candidate = faster_untried(estimate_times(problem, trials), trials, cost)
        if candidate is None:
            break
        if trials.builds_left <= 0:
            return candidate  # its confirmation will time it
        trials.measure(candidate)
    affordable = (int8 for int8 in trials.measured if problem.cost(int8) <= cost)
    fastest = min(affordable, key=lambda int8: trials.measured[int8].relative)
    return _most_accurate_as_fast_as(fastest, problem, trials) if cost == math.inf else fastest


def _most_accurate_as_fast_as(fastest: Choice, problem: Problem, trials: Trials) -> Choice:
    """A layer that buys no time to speak of may still cause most of the error."""
    time = AS_FAST * trials.measured[fastest].relative

    def best() -> Choice:
        return min((int8 for int8, m in trials.measured.items() if m.relative <= time), key=problem.cost)

    for _ in range(BUILDS_PER_FIT):
        candidate = Solver(estimate_times(problem, trials), trials).most_accurate(time)
        if candidate is None or problem.cost(candidate) >= MUCH_LESS * problem.cost(best()):
            break
        trials.measure(candidate)
    return best()
