"""The steps that need no gradient descent."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from trtq.export.recipe import Recipe
from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.inputs.samples import Samples
from trtq.progress import track
from trtq.recipe.bias import correct_biases
from trtq.recipe.clipping import Reaches
from trtq.recipe.contest import CLEAR_LEAD, RANGE_LEADS, Contest
from trtq.recipe.equalize import fit_activations
from trtq.recipe.feedback import rounded, steps_with_feedback
from trtq.recipe.moments import LayerMoments
from trtq.recipe.noise import Statistics
from trtq.recipe.passes import watch
from trtq.recipe.settings import FitSettings
from trtq.recipe.weights import round_nearest


def plain_recipe(placement: Placement, statistics: Statistics, settings: FitSettings) -> Recipe:
    """From the statistics alone. It has all the operators that a fitted recipe can have, so is as fast."""
    target = placement.target
    possible = {"equalize": not target.implicit, "shift": not target.quantizes_outputs}
    used = {step: can and step not in settings.skip for step, can in possible.items()}
    recipe = fit_activations(placement, statistics, **used, headroom=settings.ranges == "auto")
    return replace(round_nearest(placement, recipe), steps=tuple(step for step in used if used[step]))


def fit_fast(
    placement: Placement, statistics: Statistics, samples: Samples, contest: Contest, settings: FitSettings
) -> Recipe:
    def begin_with(plain: Recipe) -> Reaches:
        reaches, moments = _survey(placement, plain, samples, settings)
        if "feedback" not in settings.skip:
            contest.enter(_with_feedback(placement, plain, moments), "feedback")
        return reaches

    # Equalizing moves noise into the weights, where feedback cancels it. So they are judged together, and
    # first, since the likeliest winner lets the others be dropped after a few samples.
    usual = plain_recipe(placement, statistics, settings)
    reaches = begin_with(usual)
    contest.enter(usual, lead=CLEAR_LEAD)
    if usual.steps:
        bare = plain_recipe(placement, statistics, replace(settings, skip=(*settings.skip, *usual.steps)))
        if contest.enter(bare, lead=CLEAR_LEAD):
            reaches = begin_with(bare)
    unclipped = contest.best
    if settings.ranges != "auto":
        contest.restart()
    for method in track(
        list(RANGE_LEADS) if settings.ranges == "auto" else [settings.ranges], "Choosing ranges"
    ):
        contest.enter(
            replace(unclipped, grids=reaches.grids(method)), f"{method} ranges", lead=RANGE_LEADS[method]
        )
    if "bias" not in settings.skip:
        contest.enter(correct_biases(placement, contest.best, samples), "bias")
    return contest.best


def _with_feedback(placement: Placement, recipe: Recipe, moments: LayerMoments) -> Recipe:
    layers = track(placement.layers, "Rounding weights")
    steps = ((x.name, steps_with_feedback(placement, recipe, x, moments.of(x))) for x in layers)
    return rounded(placement, recipe, steps)


def _survey(
    placement: Placement, recipe: Recipe, samples: Samples, settings: FitSettings
) -> tuple[Reaches, LayerMoments]:
    reaches = Reaches(placement, recipe, settings.ranges)
    layers = () if "feedback" in settings.skip else placement.layers
    moments = LayerMoments(placement.graph, layers, len(samples), settings.seed)

    def note(name: str, tensor: Tensor, padding: Padding) -> None:
        reaches.add(name, tensor, padding)
        moments.add(name, tensor, padding)

    watch(placement.graph, samples, placement.quantizers, note, "Collecting histograms")
    return reaches, moments
