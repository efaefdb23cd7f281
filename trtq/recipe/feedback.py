"""Rounding with error feedback: each weight's rounding error is passed on to those not yet rounded, as
far as their inputs are correlated with its own (Frantar et al., GPTQ)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from trtq.export.recipe import Recipe
from trtq.graph.layers import Layer
from trtq.graph.placement import Placement
from trtq.recipe.moments import Moments, blocked, unblocked
from trtq.recipe.weights import float_filters, hold_peaks, to_codes

_LAZY = 64  # columns rounded between updates of all the later ones
_LEAST_DAMPING = 0.01


def steps_with_feedback(
    placement: Placement, recipe: Recipe, layer: Layer, moments: Moments | None
) -> Tensor:
    """A layer's filters in units of their scale, moved so that plain rounding finishes the job."""
    factors, scale = recipe.grids[layer.data].factors, recipe.weights[layer.name].scale
    steps = float_filters(placement.graph, layer) * layer.per_input(factors) / layer.per_output(scale)
    largest = placement.target.largest_weight
    return steps if moments is None else _with_feedback(layer, steps, factors, moments, largest)


def rounded(placement: Placement, recipe: Recipe, steps: Iterable[tuple[str, Tensor]]) -> Recipe:
    weights = dict(recipe.weights)
    for name, each in steps:
        codes = to_codes(each, placement.target.largest_weight)
        codes = hold_peaks(codes, each) if placement.target.implicit else codes
        weights[name] = replace(weights[name], codes=codes)
    return replace(recipe, weights=weights)


def _with_feedback(layer: Layer, steps: Tensor, factors: Tensor, moments: Moments, largest: int) -> Tensor:
    per_column = layer.per_input(factors).expand(-1, -1, -1, steps.shape[3]).flatten(2)
    inverse_factors = blocked(1 / per_column)
    products = moments.products * inverse_factors * inverse_factors.mT
    sizes = products.diagonal(dim1=1, dim2=2).sqrt()
    sizes = sizes.maximum(1e-4 * sizes.amax(1, keepdim=True)).clamp(min=1e-15)
    # The largest inputs go first, while the most columns are left to make up for them.
    sizes, order = sizes.sort(dim=1, descending=True, stable=True)
    rows, columns = order[:, :, None], order[:, None, :]
    correlation = (
        products.take_along_dim(rows, 1).take_along_dim(columns, 2) / sizes[:, :, None] / sizes[:, None]
    )
    # With few patches for its size, a covariance shows correlations that are not there.
    correlation.diagonal(dim1=1, dim2=2).fill_(
        1 + max(_LEAST_DAMPING, 0.25 * sizes.shape[1] / max(moments.count, 1))
    )
    factor, failed = torch.linalg.cholesky_ex(correlation.flip(1, 2))
    if failed.any():
        return steps
    # With H = U U^T and U upper triangular, column j is moved by the earlier errors times U[:j, j] / U[j, j].
    upper = factor.flip(1, 2) * sizes[:, :, None]
    carry = upper / upper.diagonal(dim1=1, dim2=2)[:, None]
    exact = blocked(steps.flatten(2)).take_along_dim(columns, 2).mT.contiguous()
    moved = _sweep(exact, carry, largest).mT.take_along_dim(order.argsort(1)[:, None, :], 2)
    return unblocked(moved, per_column.shape[2]).reshape(steps.shape)


def _sweep(exact: Tensor, carry: Tensor, largest: int) -> Tensor:
    """`exact` is [blocks, inputs, outputs]."""
    moved, errors = exact.clone(), torch.empty_like(exact)
    shares = carry.mT.contiguous()
    for start in range(0, exact.shape[1], _LAZY):
        end = min(start + _LAZY, exact.shape[1])
        moved[:, start:end] += shares[:, start:end, :start] @ errors[:, :start]
        parts = (
            moved[:, start:end],
            exact[:, start:end],
            errors[:, start:end],
            shares[:, start:end, start:end],
        )
        for done, (row, original, error, share) in enumerate(zip(*(part.split(1, 1) for part in parts))):
            row += share[:, :, :done] @ errors[:, start : start + done]
            torch.sub(original, row.round().clamp_(-largest, largest), out=error)
    return moved
