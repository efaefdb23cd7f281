"""Choosing each channel's factor, and each grid's headroom.

A channel with range r, read by weights of size w, gets the factor r**a / w**b. Exponents and headroom are
chosen for least estimated noise at the model's output, with clipping judged on samples that the ranges
were not taken from: a channel's own range is far less certain than its tensor's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from trtq.export.recipe import Grid, Recipe
from trtq.graph.channels import PINNED
from trtq.graph.placement import Placement, Quantizer
from trtq.recipe.grids import Extent, Ratios, fit_grids
from trtq.recipe.noise import Statistics
from trtq.recipe.weights import tap_peaks

Exponents = tuple[float, float]

_EXPONENTS = (
    (0, 0),
    (0.25, 0),
    (0.25, 0.25),
    (0.5, 0),
    (0.5, 0.5),
    (0.75, 0),
    (0.75, 0.25),
    (0.9, 0),
    (1, 0),
)
_HEADROOMS = torch.tensor([1.0, 1.1, 1.25, 1.5, 1.9, 2.4, 3.0])  # peaks alone cannot judge less than 1
_FOLDS = 4
_BALANCING_ROUNDS, _SHARPNESS = 40, 6
FACTORS = (1 / 64, 1024)  # bounds that keep folded weights within FP16
_QUIET = 0.03  # a channel counts as at least this share of the median, since it may wake on other samples


def fit_activations(
    placement: Placement, statistics: Statistics, *, equalize: bool, shift: bool
) -> tuple[Recipe, Ratios]:
    """Factors, and grids that end at the largest value seen, with no weights yet; and their headrooms."""
    factors = torch.ones(placement.channels.count) if equalize else None
    grids: dict[str, Grid] = {}
    headrooms: dict[str, float] = {}
    for ties in _families(placement):
        family = _Family(placement, statistics, ties, shift)
        exponents, ratios = family.choose(
            _EXPONENTS if equalize and family.variables.any() else _EXPONENTS[:1]
        )
        chosen = family.factors(family.extents, exponents)
        for tie, fitted, ratio in zip(ties, family.grids(family.extents, chosen), ratios):
            for quantizer, grid in zip(tie, fitted):
                grids[quantizer.tensor], headrooms[quantizer.tensor] = grid, ratio
        if factors is not None and not ties[0][0].inline:
            factors[family.variables] = chosen
    return Recipe(grids, factors=factors).to(placement.graph.executor.device), headrooms


def _families(placement: Placement) -> list[list[list[Quantizer]]]:
    """Ties that share variables must be fitted together."""
    related = DisjointSet(range(len(placement.ties)))
    owners = np.full(placement.channels.count, -1)
    for index, tie in enumerate(placement.ties):
        for variables in (each.variables for each in tie if each.variables is not None):
            for owner in np.unique(owners[variables[variables != PINNED]]).tolist():
                related.merge(index, index if owner < 0 else owner)
            owners[variables] = index
    return [[placement.ties[index] for index in sorted(family)] for family in related.subsets()]


def _balance(widths: Tensor, gains: Tensor) -> Tensor:
    """Relative scales for tensors that share their factors; both arguments are [tensors, variables].

    A variable's factor must fit it into every tensor, so the tensor that needs the largest one coarsens the
    rest. Noise is least when each tensor causes, in this way, as much of it as it suffers.
    """
    widest = widths.amax(1, keepdim=True).clamp(min=1e-30)
    levels = widest
    for _ in range(_BALANCING_ROUNDS if len(widths) > 1 else 0):
        needs = widths / levels
        noise = gains * (levels * needs.amax(0)).square()
        blame = (_SHARPNESS * needs.clamp(min=1e-30).log()).softmax(0)
        caused, suffered = (blame * noise.sum(0)).sum(1, keepdim=True), noise.sum(1, keepdim=True)
        change = ((caused + 1e-30) / (suffered + 1e-30)).clamp(1 / 16, 16) ** (0.5 / _SHARPNESS)
        levels = (levels * change).clamp(widest / 16, widest * 16)
    return levels[:, 0]


class _Family:
    def __init__(
        self, placement: Placement, statistics: Statistics, ties: Sequence[Sequence[Quantizer]], shift: bool
    ) -> None:
        self._placement, self._statistics, self._ties = placement, statistics, ties
        members = [quantizer for tie in ties for quantizer in tie]
        self._extremes = {each.tensor: statistics.extremes[each.tensor] for each in members}
        # A zero point is part of the CPU's format, not a step that can be left out.
        native = shift or placement.target.on_cpu
        self._spans = {each.tensor: each.span if native else "symmetric" for each in members}
        own = [self._own_variables(each) for each in members]
        self.variables, places = torch.cat(own).unique(return_inverse=True)
        self._places = dict(zip(self._extremes, places.split([len(each) for each in own])))
        self._layers = [layer for each in members for layer in placement.layers_reading(each)]
        self.extents = {name: Extent.of(found, self._spans[name]) for name, found in self._extremes.items()}

    def factors(self, extents: dict[str, Extent], exponents: Exponents) -> Tensor:
        """One per variable."""
        if exponents == (0, 0):
            return torch.ones(len(self.variables))
        levels = zip(self._ties, self._levels)
        widths = [(each.tensor, extents[each.tensor].width / level) for tie, level in levels for each in tie]
        factors = self._relative(widths) ** exponents[0] / self._weight_sizes ** exponents[1]
        if self._statistics.least_factors is not None and not self._ties[0][0].inline:
            factors = factors.maximum(self._statistics.least_factors[self.variables])
        return torch.where(self.variables == PINNED, 1.0, factors.clamp(*FACTORS))

    def grids(self, extents: dict[str, Extent], factors: Tensor) -> list[list[Grid]]:
        def own(quantizer: Quantizer) -> Tensor:
            chosen = factors[self._places[quantizer.tensor]]
            return chosen if (chosen != 1).any() else torch.ones(1)

        return [
            fit_grids(tie, [extents[each.tensor] for each in tie], list(map(own, tie))) for tie in self._ties
        ]

    def choose(self, choices: Sequence[Exponents]) -> tuple[Exponents, list[float]]:
        """The best exponents, and each tie's headroom with them. Most families recur from plan to plan."""
        members = (
            (
                x.tensor,
                x.tie,
                x.inline,
                x.ceiling,
                self._spans[x.tensor],
                tuple(self._own_variables(x).tolist()),
            )
            for tie in self._ties
            for x in tie
        )
        layers, chosen = (layer.name for layer in self._layers), self._statistics.chosen
        key = (*members, *layers, *choices, self._statistics.least_factors is None)
        if key not in chosen:
            chosen[key] = min(map(self._estimate, choices))[1:]
        return chosen[key]

    def _estimate(self, exponents: Exponents) -> tuple[float, Exponents, list[float]]:
        """The noise with these exponents at the best headrooms; the exponents; those headrooms."""
        statistics, factors = self._statistics, self.factors(self.extents, exponents)
        noise = torch.zeros(len(self._ties), len(_HEADROOMS))
        for index, (tie, grids) in enumerate(zip(self._ties, self.grids(self.extents, factors))):
            rounding = sum(statistics.rounding_noise(each.tensor, grid) for each, grid in zip(tie, grids))
            noise[index] += rounding * _HEADROOMS.square()
        for extents, unseen in self._folds:
            for index, grids in enumerate(self.grids(extents, self.factors(extents, exponents))):
                for each, grid in zip(self._ties[index], grids):
                    clipping = statistics.clipping_noise(each.tensor, grid, unseen[each.tensor], _HEADROOMS)
                    noise[index] += clipping / len(self._extremes[each.tensor].lows)
        least, best = noise.min(1)
        largest = self._placement.target.largest_weight
        weights = sum(
            statistics.weight_noise(layer, peaks, factors[self._places[layer.data]], largest)
            for layer, peaks in zip(self._layers, self._peaks)
        )
        return float(least.sum()) + weights, exponents, _HEADROOMS[best].tolist()

    def _own_variables(self, quantizer: Quantizer) -> Tensor:
        channels = self._extremes[quantizer.tensor].lows.shape[1]
        if quantizer.inline:
            return torch.arange(1, channels + 1)
        return torch.tensor([PINNED] * channels if quantizer.variables is None else quantizer.variables)

    def _relative(self, sizes: list[tuple[str, Tensor]]) -> Tensor:
        """Each variable's largest size, against that of the pinned channels or else the median."""
        largest = torch.zeros(len(self.variables))
        for tensor, size in sizes:
            largest.scatter_reduce_(0, self._places[tensor], size, "amax")
        if not largest.any():
            return torch.ones_like(largest)
        median = largest[largest > 0].median()
        largest = torch.where(largest > 0, largest, median).clamp(min=_QUIET * median)
        return largest / (largest[0] if self.variables[0] == PINNED else median)

    @cached_property
    def _levels(self) -> Tensor:
        widths, gains = torch.zeros(2, len(self._ties), len(self.variables))
        for index, tie in enumerate(self._ties):
            for tensor in (each.tensor for each in tie):
                widths[index].scatter_reduce_(0, self._places[tensor], self.extents[tensor].width, "amax")
                gains[index].index_add_(0, self._places[tensor], self._statistics.importance[tensor].rounding)
        return _balance(widths.double(), gains.double()).float()

    @cached_property
    def _peaks(self) -> list[Tensor]:
        return [tap_peaks(self._placement.graph, layer) for layer in self._layers]

    @cached_property
    def _weight_sizes(self) -> Tensor:
        shares = (peaks / peaks.amax(2, keepdim=True).clamp(min=1e-30) for peaks in self._peaks)
        sizes = (share.square().mean(1).sqrt().ravel() for share in shares)
        return self._relative([(layer.data, size) for layer, size in zip(self._layers, sizes)])

    @cached_property
    def _folds(self) -> list[tuple[dict[str, Extent], dict]]:
        folds = []
        for fold in range(min(_FOLDS, *(len(found.lows) for found in self._extremes.values()))):
            extents, unseen = {}, {}
            for name, found in self._extremes.items():
                held = torch.arange(len(found.lows)) % _FOLDS == fold
                extents[name] = Extent.of(found if held.all() else found.rows(~held), self._spans[name])
                unseen[name] = found.rows(held)
            folds.append((extents, unseen))
        return folds
