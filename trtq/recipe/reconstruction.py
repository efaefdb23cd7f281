"""Working through a model unit by unit, so that each reproduces its float output from quantized inputs."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from trtq.export.recipe import Recipe
from trtq.graph.blocks import Unit, find_units
from trtq.graph.executor.memory import spare_on_card
from trtq.graph.model import Graph
from trtq.graph.placement import Placement, Quantizer
from trtq.inputs.samples import Split
from trtq.progress import track
from trtq.recipe import stored
from trtq.recipe.contest import Contest
from trtq.recipe.feedback import rounded, steps_with_feedback
from trtq.recipe.learning import learn_rounding, learn_scales
from trtq.recipe.moments import MomentCollector, Moments
from trtq.recipe.settings import FitSettings
from trtq.recipe.shelf import Shelf, Tensors
from trtq.recipe.unit_task import UnitTask

logger = logging.getLogger(__name__)

# The gradient steps draw about this many samples in all, so more would only be stored.
_MOST_FITTED, _MOST_HELD = 256, 32
_USUAL_ROOM = 96 << 20
_SHELVES = 3  # a unit's quantized inputs, and its float inputs and outputs


def reconstruct(
    placement: Placement, split: Split, contest: Contest, settings: FitSettings, checkpoints: Path
) -> Recipe:
    """Improve on the contest's best. Each finished unit is saved in `checkpoints`, and not learned again."""
    graph, recipe = placement.graph, contest.best
    if {"learn-scales", "learn-rounding"} <= set(settings.skip):
        return recipe
    checkpoints.mkdir(exist_ok=True)
    tasks = _tasks(placement, split, settings, lambda: recipe)
    for index, task in enumerate(tasks):
        if task.layers:
            fit = partial(_fit_unit, task, recipe, settings)
            learned = stored.cached(checkpoints / f"{index}.pt", graph.executor.device, fit)
            recipe = recipe.updated(Recipe.from_tensors(learned))
    contest.enter(recipe)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return contest.best


def _tasks(
    placement: Placement, split: Split, settings: FitSettings, latest: Callable[[], Recipe]
) -> Iterator[UnitTask]:
    """Each unit in turn. Its inputs come from the units before it, with the `latest` recipe."""
    graph, units = placement.graph, find_units(placement.graph, settings.unit)
    parts = split.fit.take(_MOST_FITTED), split.select.take(_MOST_HELD)
    paddings = [[padding for _, padding in graph.batches(part)] for part in parts]
    last = max(index for index, unit in enumerate(units) if any(x in placement.layers for x in unit.layers))
    device = graph.executor.device
    room = max(spare_on_card(device), _USUAL_ROOM) if settings.memory is None else settings.memory << 20

    def shelve(batches: Iterator[Tensors]) -> Shelf:
        return Shelf(batches, room // _SHELVES, device)

    def advance(shelf: Shelf, run: Callable[..., Tensors], unit: Unit) -> Shelf:
        return shelve(run(batch, unit.alive) for batch in shelf)

    exact, quantized = (shelve(feeds for part in parts for feeds, _ in graph.batches(part)) for _ in range(2))
    for unit, ties in track(list(zip(units, _first_read(placement, units)))[: last + 1], "Reconstructing"):
        exact = advance(exact, graph.executor.run, unit)
        task = UnitTask(
            placement,
            unit,
            ties,
            quantized,
            exact,
            [*paddings[0], *paddings[1]],
            len(paddings[0]),
            settings.seed,
        )
        yield task
        quantized = advance(quantized, task.simulator(latest()), unit)


def _first_read(placement: Placement, units: Sequence[Unit]) -> list[list[list[Quantizer]]]:
    """For each unit, the ties whose scales it learns, as their first reader. Later units leave them alone."""
    place = {name: index for index, unit in enumerate(units) for name in unit.nodes}
    ties: list[list[list[Quantizer]]] = [[] for _ in units]
    for tie in placement.ties:
        if _is_pooled(placement.graph, tie[0]):
            continue
        readers = [place[name] for quantizer in tie for name in quantizer.readers if name in place]
        ties[min(readers, default=-1)].append(tie)
    return ties


def _is_pooled(graph: Graph, quantizer: Quantizer) -> bool:
    """With one value a sample in each channel, a learned scale would clip unseen samples."""
    channels = graph.trace.shapes[quantizer.tensor][quantizer.axis]
    return graph.trace.size(quantizer.tensor) <= channels * (graph.user_model.fixed_batch or 1)


def _fit_unit(task: UnitTask, recipe: Recipe, settings: FitSettings) -> Tensors:
    """The constants that change. Each stage is kept only if it lowers the loss on held-out samples."""
    moments, least = _moments(task, recipe, settings), task.held_out_loss(recipe)

    def steps_for(scaled: Recipe) -> dict[str, Tensor]:
        return {
            x.name: steps_with_feedback(task.placement, scaled, x, moments.get(x.name)) for x in task.layers
        }

    def better(candidate: Recipe, stage: str) -> bool:
        nonlocal recipe, least
        loss = task.held_out_loss(candidate)
        logger.debug(f"{task.layers[0].name}: {stage} gives {loss / (least or 1):.3f} of the loss")
        if improved := loss < least:
            recipe, least = replace(candidate, steps=(*candidate.steps, stage)), loss
        return improved

    steps = None
    if "learn-scales" not in settings.skip:
        scaled = learn_scales(task, recipe)
        steps = steps_for(scaled)
        if not better(rounded(task.placement, scaled, steps.items()), "learn-scales"):
            steps = None
    if "learn-rounding" not in settings.skip:
        better(learn_rounding(task, recipe, steps or steps_for(recipe)), "learn-rounding")
    tensors = [each.tensor for tie in task.ties for each in tie]
    return recipe.only(tensors, [layer.name for layer in task.layers]).to_tensors()


def _moments(task: UnitTask, recipe: Recipe, settings: FitSettings) -> dict[str, Moments]:
    paddings, simulator = task.paddings[: task.fitted], task.simulator(recipe)
    layers = [] if "feedback" in settings.skip else task.layers
    graph = task.placement.graph
    moments = MomentCollector(graph, layers, sum(each.count for each in paddings), settings.seed)
    ends = graph.ends_of({layer.data for layer in layers})
    for index, padding in enumerate(paddings if layers else ()):
        simulator(task.inputs[index], ends, partial(moments.add, padding=padding))
    return moments.finish()
