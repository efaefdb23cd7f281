"""Weight scales, and rounding to the nearest code."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, Recipe, Weights
from trtq.graph.layers import Layer
from trtq.graph.model import Graph
from trtq.graph.placement import Placement

_LEAST_SCALE = 1e-20


def float_filters(graph: Graph, layer: Layer) -> Tensor:
    return layer.as_filters(graph.executor.constants[layer.weight])


def tap_peaks(graph: Graph, layer: Layer) -> Tensor:
    """[groups, outputs per group, inputs per group]: the largest magnitude over the taps."""
    magnitudes = float_filters(graph, layer).abs()
    return (magnitudes[..., 0] if magnitudes.shape[3] == 1 else magnitudes.amax(3)).cpu()


def max_scale(filters: Tensor, largest: int) -> Tensor:
    """Any scale suits a filter of zeros, so it gets its largest neighbour's."""
    scale = filters.abs().amax((2, 3)).ravel() / largest
    live = scale > _LEAST_SCALE
    return torch.where(live, scale, scale.max() if live.any() else 1 / HIGHEST)


def to_codes(steps: Tensor, largest: int) -> Tensor:
    return steps.round().clamp_(-largest, largest).to(torch.int8)


def round_nearest(placement: Placement, recipe: Recipe) -> Recipe:
    weights, largest = {}, placement.target.largest_weight
    for layer in placement.layers:
        filters = float_filters(placement.graph, layer) * layer.per_input(recipe.grids[layer.data].factors)
        scale = max_scale(filters, largest)
        weights[layer.name] = Weights(to_codes(filters.div_(layer.per_output(scale)), largest), scale)
    return replace(recipe, weights=weights)


def hold_peaks(codes: Tensor, filters: Tensor) -> Tensor:
    """Put each filter's largest weight at 127: under a calibrator, TensorRT derives the scale from it."""
    rows = filters.flatten(2)
    places = rows.abs().argmax(2, keepdim=True)
    peaks = (rows.gather(2, places).sign() * HIGHEST).to(codes.dtype)
    return codes.flatten(2).scatter(2, places, peaks).reshape(codes.shape)
