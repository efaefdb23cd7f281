"""A recipe from the statistics alone, with no pass over the samples."""

from __future__ import annotations

from dataclasses import replace

from trtq.export.recipe import Recipe
from trtq.graph.placement import Placement
from trtq.recipe.equalize import fit_activations
from trtq.recipe.grids import Ratios, resized
from trtq.recipe.noise import Statistics
from trtq.recipe.settings import FitSettings
from trtq.recipe.weights import round_nearest


def tight_recipe(
    placement: Placement, statistics: Statistics, settings: FitSettings
) -> tuple[Recipe, Ratios]:
    """Grids that end at the largest value seen, and the headroom that each is estimated to need."""
    target = placement.target
    possible = {"equalize": not target.implicit, "shift": not target.quantizes_outputs}
    used = {step: can and step not in settings.skip for step, can in possible.items()}
    recipe, headrooms = fit_activations(placement, statistics, **used)
    return replace(recipe, steps=tuple(step for step in used if used[step])), headrooms


def plain_recipe(placement: Placement, statistics: Statistics, settings: FitSettings) -> Recipe:
    """It has all the operators that a fitted recipe can have, so is as fast."""
    recipe, headrooms = tight_recipe(placement, statistics, settings)
    if settings.ranges == "auto":
        recipe = replace(recipe, grids=resized(placement, recipe, headrooms))
    return round_nearest(placement, recipe)
