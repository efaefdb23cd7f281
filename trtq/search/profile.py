"""--search profile: spend each build on the plan that is expected to improve the answer most."""

from __future__ import annotations

import math
from statistics import NormalDist

from trtq.progress import track
from trtq.search.estimate import Estimate, estimate_times
from trtq.search.problem import FLOAT, Choice, Problem
from trtq.search.solver import Blame
from trtq.search.trials import Trials

MAX_BUILDS = 8
# Candidates aim this many standard deviations from the allowed time, from safe to bold.
AIMS = (-2.0, -1.0, -0.4, 0.0, 0.5, 1.2)
# A build must be expected to take this fraction off the error, or have this chance to meet a missed budget.
WORTH_A_BUILD = 0.002


def profile_search(problem: Problem, trials: Trials) -> None:
    trials.measure(FLOAT)
    if trials.clears(FLOAT):
        return
    trials.measure(problem.everything)
    for _ in track(range(int(trials.builds_left)), "Searching"):
        estimate = estimate_times(problem, trials)
        candidate = _most_promising(estimate, trials, trials.allowed)
        if candidate is None and trials.hoped_for > trials.allowed:
            candidate = _most_promising(estimate, trials, trials.hoped_for)
        if candidate is None and not any(map(trials.clears, trials.measured)):
            # Noise may leave no plan its full room. The fastest then has the most.
            candidate = faster_untried(estimate, trials)
        if candidate is None and not trials.ranked(problem):
            # The fastest may have missed by noise alone, and is not timed twice.
            candidate = faster_untried(estimate, trials, than=trials.without_room)
        if candidate is None:
            return
        trials.measure(candidate)


def _most_promising(estimate: Estimate, trials: Trials, allowed: float) -> Choice | None:
    problem, blame = estimate.problem, Blame(trials)
    best = min(map(problem.cost, filter(trials.clears, trials.measured)), default=None)
    # Until a plan clears the budget, any that does is progress.
    to_beat = 4 * problem.cost(problem.everything) if best is None else best

    candidates: list[Choice | None] = []
    for solver in blame.solvers(estimate, trials):
        fastest = solver.fastest(to_beat * 0.98)
        if fastest is not None:
            doubt = estimate.doubt(solver.most_accurate(allowed) or fastest)
            candidates += [fastest, *(solver.most_accurate(allowed + aim * doubt) for aim in AIMS)]

    def promise(int8: Choice) -> float:
        in_time = NormalDist(estimate.time(int8), estimate.doubt(int8)).cdf(allowed)
        gain = 1 - math.sqrt(problem.cost(int8) / to_beat) if to_beat else float(best is None)
        return blame.chance_to_build(int8) * in_time * gain

    choice = max((int8 for int8 in candidates if int8 is not None), key=promise, default=None)
    return choice if choice is not None and promise(choice) >= WORTH_A_BUILD else None


def faster_untried(
    estimate: Estimate, trials: Trials, cost: float = math.inf, than: float = 0
) -> Choice | None:
    """The fastest untried plan up to this cost, if it should beat `than`, or every measured one that is."""
    problem, blame = estimate.problem, Blame(trials)
    to_beat = than or min(m.relative for int8, m in trials.measured.items() if problem.cost(int8) <= cost)

    def saving(int8: Choice) -> float:
        return blame.chance_to_build(int8) * (1 - estimate.time(int8) / to_beat)

    found = (solver.fastest(cost) for solver in blame.solvers(estimate, trials))
    choice = max((int8 for int8 in found if int8 is not None), key=saving, default=None)
    return choice if choice is not None and saving(choice) > 0.02 else None
