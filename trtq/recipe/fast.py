"""The steps that need no gradient descent."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from trtq.export.recipe import Grid, Recipe
from trtq.graph.placement import Placement
from trtq.inputs.samples import Samples
from trtq.progress import track
from trtq.recipe.bias import correct_biases
from trtq.recipe.challenge import CLEAR_LEAD, RANGE_LEADS
from trtq.recipe.contest import Contest
from trtq.recipe.feedback import rounded, steps_with_feedback
from trtq.recipe.grids import resized
from trtq.recipe.moments import Moments
from trtq.recipe.noise import Statistics
from trtq.recipe.plain import plain_recipe, tight_recipe
from trtq.recipe.settings import FitSettings
from trtq.recipe.survey import Survey


def fit_fast(
    placement: Placement,
    statistics: Statistics,
    survey: Callable[[FitSettings], Survey],
    samples: Samples,
    contest: Contest,
    settings: FitSettings,
) -> Recipe:
    def begin_with(plain: Recipe, used: FitSettings) -> dict[str, dict[str, Grid]]:
        """Enter it with feedback, and return each method's grids for it."""
        found, (tight, _) = survey(used), tight_recipe(placement, statistics, used)
        ranges = {method: resized(placement, tight, ratios) for method, ratios in found.ratios.items()}
        if "feedback" not in settings.skip:
            fed_back = _with_feedback(placement, plain, found.moments)
            del found  # the moments are as large as the model
            contest.enter(fed_back, "feedback")
        return ranges

    # Equalizing moves noise into the weights, where feedback cancels it. So they are judged together, and
    # first, since the likeliest winner lets the others be dropped after a few samples.
    usual = plain_recipe(placement, statistics, settings)
    ranges = begin_with(usual, settings)
    contest.enter(usual, lead=CLEAR_LEAD)
    if usual.steps:
        fewer = replace(settings, skip=(*settings.skip, *usual.steps))
        if contest.enter(bare := plain_recipe(placement, statistics, fewer), lead=CLEAR_LEAD):
            ranges = begin_with(bare, fewer)
    unclipped = contest.best
    if settings.ranges != "auto":
        contest.restart()
    for method, grids in track(list(ranges.items()), "Choosing ranges"):
        contest.enter(replace(unclipped, grids=grids), f"{method} ranges", lead=RANGE_LEADS[method])
    if "bias" not in settings.skip:
        contest.enter(correct_biases(placement, contest.best, samples), "bias")
    return contest.best


def _with_feedback(placement: Placement, recipe: Recipe, moments: Mapping[str, Moments]) -> Recipe:
    layers = track(placement.layers, "Rounding weights")
    steps = ((x.name, steps_with_feedback(placement, recipe, x, moments.get(x.name))) for x in layers)
    return rounded(placement, recipe, steps)
