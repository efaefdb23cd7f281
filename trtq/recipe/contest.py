"""Choosing among recipes, by the model's output on samples that none of them was fitted on."""

from __future__ import annotations

import logging
import math
from dataclasses import replace

import numpy as np

from trtq.export.recipe import Recipe
from trtq.graph.placement import Placement
from trtq.recipe.challenge import challenge
from trtq.recipe.objective import Objective
from trtq.recipe.simulator import Simulator

logger = logging.getLogger(__name__)


class Contest:
    def __init__(self, placement: Placement, objective: Objective) -> None:
        self._placement, self._objective = placement, objective
        self._errors: np.ndarray | None = None
        self.best = Recipe()

    def enter(self, recipe: Recipe, *steps: str, lead: float = 0) -> bool:
        """Take the recipe as the best if it is. `steps` are added to those that it names already."""
        recipe = replace(recipe, steps=(*recipe.steps, *steps))
        errors = challenge(self._objective, Simulator(self._placement, recipe), self._errors, lead)
        outcome = "no better" if errors is None else f"error {math.sqrt(errors.sum()):.4g}"
        logger.debug(f"{', '.join(recipe.steps)}: {outcome}")
        if errors is not None:
            self.best, self._errors = recipe, errors
        return errors is not None

    def restart(self) -> None:
        """The next recipe is taken whatever its error, as when the user asks for it."""
        self._errors = None
