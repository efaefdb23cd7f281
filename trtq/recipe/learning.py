"""The two stages of reconstruction, for one unit: learning its scales, then its weights' rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trtq.export.folding import bias_of
from trtq.export.recipe import Grid, Recipe, Weights
from trtq.graph.executor.tensors import along
from trtq.graph.placement import Quantizer
from trtq.recipe.feedback import rounded
from trtq.recipe.grids import rescaled
from trtq.recipe.simulator import Slots, Snap
from trtq.recipe.unit_task import UnitTask
from trtq.recipe.weights import float_filters

_SCALE_EPOCHS, _ROUNDING_EPOCHS = 2, 3
# Adam's rates: on the logarithm of a scale, on V, and on a bias in units of one input step
# times the filter's largest weight.
_ACTIVATION_RATE, _WEIGHT_RATE, _ROUNDING_RATE, _BIAS_RATE = 0.03, 0.002, 0.01, 0.05
_TEMPERATURES = (0.1, 0.01)


class _Rounded(torch.autograd.Function):
    """Rounds to a grid, with the straight-through gradients of Esser et al. (LSQ) for the values and for
    the logarithm of the scale."""

    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        growth: Tensor,
        step: Tensor,
        lowest: Tensor,
        highest: Tensor,
        anchor: Tensor,
    ) -> Tensor:
        steps = (values / step).round_()
        result = steps.clamp(lowest, highest)
        inside = result == steps
        result *= step
        ctx.growth_shape = growth.shape
        ctx.save_for_backward(inside, result - torch.where(inside, values, anchor))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inside, change = ctx.saved_tensors
        on_values = gradient * inside if ctx.needs_input_grad[0] else None
        on_growth = (gradient * change).sum_to_size(ctx.growth_shape) if ctx.needs_input_grad[1] else None
        return on_values, on_growth, None, None, None, None


def learn_scales(task: UnitTask, recipe: Recipe) -> Recipe:
    """Stage 1. The weights' codes are left as they were, and no longer suit the scales."""
    placement, device = task.placement, task.device
    zero = torch.zeros((), device=device)
    highest = zero + placement.target.largest_weight
    ends = -1 - highest, highest
    growths = {tie[0].tie: zero.clone().requires_grad_() for tie in task.ties}
    # Under a calibrator TensorRT derives the weight scales itself.
    learnable = not placement.target.implicit
    weight_growths = {
        layer.name: torch.zeros_like(layer.per_output(zero), requires_grad=learnable) for layer in task.layers
    }
    filters = {
        layer.name: float_filters(placement.graph, layer) * layer.per_input(recipe.grids[layer.data].factors)
        for layer in task.layers
    }

    def current() -> Recipe:
        grids, weights = dict(recipe.grids), dict(recipe.weights)
        for tie in task.ties:
            names, ratio = [each.tensor for each in tie], growths[tie[0].tie].detach().exp()
            grids.update(zip(names, rescaled(tie, [recipe.grids[name] for name in names], ratio)))
        for name, growth in weight_growths.items():
            weights[name] = replace(weights[name], scale=weights[name].scale * growth.detach().exp().ravel())
        return replace(recipe, grids=grids, weights=weights)

    def model(_: float) -> tuple[Slots, Snap]:
        now, constants = current(), task.biases(recipe)
        for layer in task.layers:
            step = layer.per_output(now.weights[layer.name].scale)
            snapped = _Rounded.apply(filters[layer.name], weight_growths[layer.name], step, *ends, zero)
            constants[layer.name, 1] = layer.as_weight(
                snapped / layer.per_input(now.grids[layer.data].factors)
            )
        return constants, _snapping(now.grids, growths)

    rates = [(list(growths.values()), _ACTIVATION_RATE), (list(weight_growths.values()), _WEIGHT_RATE)]
    _descend(task, model, rates, task.steps(_SCALE_EPOCHS))
    return current()


def learn_rounding(task: UnitTask, recipe: Recipe, steps: Mapping[str, Tensor]) -> Recipe:
    """Stage 2. `steps` are the frozen float weights W / s; each ends as floor(W / s) + (V > 0)."""
    largest = task.placement.target.largest_weight
    floors = {name: each.floor().clamp_(-largest, largest - 1) for name, each in steps.items()}
    increments = {name: (steps[name] - floor - 0.5).requires_grad_() for name, floor in floors.items()}
    biased = [layer for layer in task.layers if layer.bias_at]
    nudges = {
        layer.name: torch.zeros(layer.outputs, device=task.device, requires_grad=True) for layer in biased
    }
    starts = {layer.name: recipe.biases.get(layer.name, bias_of(task.placement, layer)) for layer in biased}
    units = {x.name: recipe.weights[x.name].scale * largest * recipe.grids[x.data].scale for x in biased}

    def biases() -> dict[str, Tensor]:
        return {name: starts[name] + nudge * units[name] for name, nudge in nudges.items()}

    def model(progress: float) -> tuple[Slots, Snap]:
        constants = task.biases(replace(recipe, biases=biases()))
        for layer in task.layers:
            codes = soft_codes(floors[layer.name], increments[layer.name], temperature(progress))
            soft = Weights(codes, recipe.weights[layer.name].scale)
            constants[layer.name, 1] = layer.as_weight(
                soft.dequantized(layer, recipe.grids[layer.data].factors)
            )
        return constants, _snapping(recipe.grids, {})

    rates = [(list(increments.values()), _ROUNDING_RATE), (list(nudges.values()), _BIAS_RATE)]
    _descend(task, model, rates, task.steps(_ROUNDING_EPOCHS))
    # A trace of the float weight tells which is a filter's largest, and changes no code.
    codes = ((name, floor + (increments[name] > 0) + 1e-3 * steps[name]) for name, floor in floors.items())
    return replace(rounded(task.placement, recipe, codes), biases={**recipe.biases, **biases()})


def soft_codes(floor: Tensor, increment: Tensor, temperature: float) -> Tensor:
    return floor + torch.sigmoid(increment / temperature)


def temperature(progress: float) -> float:
    first, last = _TEMPERATURES
    return first * (last / first) ** progress


def _snapping(grids: Mapping[str, Grid], growths: Mapping[str, Tensor]) -> Snap:
    def snap(quantizer: Quantizer, tensor: Tensor) -> Tensor:
        grid = grids[quantizer.tensor]
        if quantizer.tie not in growths and not tensor.requires_grad:
            return grid.snap(tensor, quantizer.axis)
        parts = (along(part, tensor, quantizer.axis) for part in (*grid.limits, grid.anchor))
        return _Rounded.apply(tensor, growths.get(quantizer.tie, grid.scale), *parts)

    return snap


def _descend(
    task: UnitTask,
    model: Callable[[float], tuple[Slots, Snap]],
    rates: list[tuple[list[Tensor], float]],
    steps: int,
) -> None:
    groups = [{"params": [x for x in tensors if x.requires_grad], "lr": rate} for tensors, rate in rates]
    parameters = [x for tensors, _ in rates for x in tensors if x.requires_grad]
    if not parameters:
        return
    # Gradients of a normalized loss on 8-bit noise are tiny, so Adam's usual epsilon would swamp them.
    optimizer = torch.optim.Adam(groups, eps=1e-20, fused=True)
    lessons: Iterator[list[int]] = task.lessons()
    for step in range(steps):
        for group, (_, rate) in zip(optimizer.param_groups, rates):
            group["lr"] = rate * (1 - step / steps)
        with torch.enable_grad():
            constants, snap = model(step / max(steps - 1, 1))
            loss = sum(task.loss(index, constants, snap) for index in next(lessons))
            if not isinstance(loss, Tensor) or not loss.requires_grad:
                return
            loss.backward()
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        optimizer.step()
        optimizer.zero_grad()
