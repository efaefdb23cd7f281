"""A small integer linear program, written one variable and one constraint at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np
import scipy  # which imports each part on first use

from trtq.recipe.milp import milp

# A count rather than a time, so that every machine gives the same answer.
_SEARCHED_NODES = 200


class Program:
    def __init__(self) -> None:
        self._variables: list[tuple[float, float]] = []
        self._limits: list[tuple[float, float]] = []
        self._entries: list[tuple[int, int, float]] = []

    def variable(self, lowest: float, highest: float) -> int:
        self._variables.append((lowest, highest))
        return len(self._variables) - 1

    def require(
        self, terms: Iterable[tuple[int, float]], at_least: float = -math.inf, at_most: float = math.inf
    ) -> None:
        """Bound the sum of (variable, coefficient) terms."""
        self._entries += [(len(self._limits), variable, coefficient) for variable, coefficient in terms]
        self._limits.append((at_least, at_most))

    def minimize(self, costs: Mapping[int, float], fixed: Mapping[int, int]) -> list[int] | None:
        """The value of each variable, or None if no solution was found."""
        objective, bounds = np.zeros(len(self._variables)), np.array(self._variables, float)
        objective[list(costs)] = list(costs.values())
        for variable, value in fixed.items():
            bounds[variable] = value
        rows, columns, coefficients = zip(*self._entries)
        matrix = scipy.sparse.coo_matrix((coefficients, (rows, columns)), (len(self._limits), len(bounds)))
        result = milp(
            objective,
            integrality=1,
            bounds=scipy.optimize.Bounds(*bounds.T),
            constraints=scipy.optimize.LinearConstraint(matrix, *np.array(self._limits).T),
            options={"node_limit": _SEARCHED_NODES},
        )
        return None if result.x is None else np.rint(result.x).astype(int).tolist()
