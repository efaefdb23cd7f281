"""The plans that a search has built, and which of them clear the budget with room for noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from trtq.runtime.errors import BuildError
from trtq.search.problem import Choice, Problem

CONFIDENCE = 0.975  # that a plan which clears the budget is within it when timed again
MOST_DEVIATIONS = 4.0  # two or three timings would otherwise call for more room than any plan has
ENOUGH_TO_TELL_NOISE = 5
FAR_OUT_OF_REACH = 1.25


@dataclass(frozen=True)
class Measurement:
    # Typical time over the float engine's in the same process. A device's drift cancels out of it.
    relative: float
    # The percentile's confidence bound over the budget: 1 or less is within it.
    load: float
    # Per kernel, the ONNX nodes that it covers and its time in any unit.
    profile: Sequence[tuple[Sequence[str], float]] = ()


class Trials:
    """Measures each plan once at most, so that no timing is repeated until it passes."""

    def __init__(self, measure: Callable[[Choice], Measurement], max_builds: float = math.inf) -> None:
        self._measure = measure
        self._max_builds = max_builds
        self.measured: dict[Choice, Measurement] = {}
        self.failed: dict[Choice, str] = {}

    @property
    def tried(self) -> list[Choice]:
        return [*self.measured, *self.failed]

    @property
    def builds_left(self) -> float:
        return self._max_builds - len(self.tried)

    def measure(self, int8: Choice) -> Measurement | None:
        """None if the plan does not build, or if it is new and no build is left."""
        if int8 not in self.tried and self.builds_left > 0:
            try:
                self.measured[int8] = self._measure(int8)
            except BuildError as error:
                self.fail(int8, error)
        return self.measured.get(int8)

    def fail(self, int8: Choice, error: BuildError) -> None:
        self.measured.pop(int8, None)
        self.failed[int8] = str(error)

    def missed(self, int8: Choice, load: float) -> None:
        """Record that a plan was over the budget when it was timed again. That also widens the room."""
        self.measured[int8] = replace(self.measured[int8], load=load)

    @property
    def allowed(self) -> float:
        """The longest relative time that should be within the budget in another process too."""
        paces = self._paces()
        # Room for one timing that was plainly disturbed would cost most of the accuracy.
        disturbed = len(paces) >= ENOUGH_TO_TELL_NOISE and paces[-1] > paces[-2] + 3 * paces[:-1].std(ddof=1)
        return _allowed(paces[:-1] if disturbed else paces)

    @property
    def hoped_for(self) -> float:
        """What `allowed` would be without the worst timing, while too few tell whether it was disturbed."""
        paces = self._paces()
        return _allowed(paces[:-1]) if 1 < len(paces) < ENOUGH_TO_TELL_NOISE else self.allowed

    @property
    def without_room(self) -> float:
        """The relative time that is within the budget as often as not."""
        return math.exp(-np.median(self._paces()))

    def _paces(self) -> np.ndarray:
        """The log of load per unit of relative time. But for noise, it is the same in every process."""
        return np.sort([math.log(m.load / m.relative) for m in self.measured.values()])

    def clears(self, int8: Choice) -> bool:
        found = self.measured.get(int8)
        return found is not None and found.load <= 1 and found.relative <= self.allowed * (1 + 1e-9)

    @property
    def fastest(self) -> Choice:
        return min(self.measured, key=lambda int8: self.measured[int8].relative)

    @property
    def hopeless(self) -> bool:
        """Whether every plan was measured, and missed by far."""
        return not self.failed and all(m.load > FAR_OUT_OF_REACH for m in self.measured.values())

    def ranked(self, problem: Problem) -> list[Choice]:
        """The plans measured within the budget: those with room by accuracy, then the rest by speed."""
        roomy = sorted(filter(self.clears, self.measured), key=problem.cost)
        tight = [int8 for int8, m in self.measured.items() if m.load <= 1 and int8 not in roomy]
        return roomy + sorted(tight, key=lambda int8: self.measured[int8].relative)


def _allowed(paces: np.ndarray) -> float:
    """By Student's bound on one more draw."""
    count = len(paces)
    if count == 1:
        return math.exp(-paces[0])
    deviations = min(MOST_DEVIATIONS, stdtrit(count - 1, CONFIDENCE) * math.sqrt(1 + 1 / count))
    return math.exp(-paces.mean() - deviations * paces.std(ddof=1))
