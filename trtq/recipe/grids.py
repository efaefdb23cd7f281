"""From channel ranges and factors to the grid that just holds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, LOWEST, Grid, Recipe
from trtq.graph.placement import Placement, Quantizer
from trtq.recipe.extremes import Extremes

Ratios = Mapping[str, float]  # by tensor, of one scale to another

_DEAD_SCALE = 1 / HIGHEST  # any scale suits a tensor of zeros; this one is safe in FP16 and beside a bias
_LEAST_WIDTH = 1e-18
_STILL = 1 / 16  # a channel that hardly varies is treated as varying by this share of its size


@dataclass(frozen=True)
class Extent:
    """What each channel's codes must cover."""

    low: Tensor
    high: Tensor
    anchor: Tensor  # where the range starts from, if it is to grow or shrink
    below: Tensor  # the share of the codes that lie below the anchor
    span: str

    @classmethod
    def of(cls, extremes: Extremes, span: str) -> Extent:
        low, high = extremes.lows.amin(0), extremes.highs.amax(0)
        if span != "channel":
            low, high = low.clamp(max=0), high.clamp(min=0)
            return cls(low, high, torch.zeros(1), torch.tensor([0.0 if span == "floor" else 0.5]), span)
        # Spare codes go to the side whose extreme varies between samples: the top, after a ReLU or a GELU.
        spreads = [bounds.std(0, correction=0) + 1e-30 for bounds in (extremes.lows, extremes.highs)]
        below = spreads[0] / (spreads[0] + spreads[1])
        return cls(low, high, low + below * (high - low), below, span)

    @property
    def width(self) -> Tensor:
        """The range that all the codes stand for."""
        reach = torch.maximum(-self.low, self.high)
        if self.span == "symmetric":
            return reach * (HIGHEST - LOWEST) / HIGHEST
        return torch.maximum(self.high - self.low, _STILL * reach)


def fit_grids(tie: Sequence[Quantizer], extents: Sequence[Extent], factors: Sequence[Tensor]) -> list[Grid]:
    """One grid for each of the quantizers that share a scale."""
    if extents[0].span in ("tensor", "floor"):
        low = min(float((extent.low / each).min()) for extent, each in zip(extents, factors))
        width = max(float((extent.high / each).max()) for extent, each in zip(extents, factors)) - low
        codes = [torch.tensor([LOWEST - (HIGHEST - LOWEST) * low / (width or 1)]).round()] * len(tie)
    else:
        width = max(float((extent.width / each).max()) for extent, each in zip(extents, factors))
        codes = [
            LOWEST + (HIGHEST - LOWEST) * extent.below if extent.span == "channel" else torch.zeros(1)
            for extent in extents
        ]
    scale = torch.tensor(width / (HIGHEST - LOWEST) if width > _LEAST_WIDTH else _DEAD_SCALE)
    grids = [Grid(scale, each, extent.anchor, code) for extent, each, code in zip(extents, factors, codes)]
    return rescaled(tie, grids, 1.0)


def rescaled(tie: Sequence[Quantizer], grids: Sequence[Grid], ratio: Tensor | float) -> list[Grid]:
    """Saturation can stand in for a ReLU6 only while the grid ends at its ceiling or below."""
    scale = (grids[0].scale * ratio).clamp(max=min(each.ceiling for each in tie) / (HIGHEST - LOWEST))
    return [replace(grid, scale=scale) for grid in grids]


def resized(placement: Placement, recipe: Recipe, ratios: Ratios) -> dict[str, Grid]:
    """The recipe's grids with other scales. Those that share one take the largest of their ratios."""
    grids: dict[str, Grid] = {}
    for tie in placement.ties:
        names = [quantizer.tensor for quantizer in tie]
        ratio = max(ratios[name] for name in names)
        grids.update(zip(names, rescaled(tie, [recipe.grids[name] for name in names], ratio)))
    return grids


def ends(grid: Grid) -> tuple[Tensor, Tensor]:
    """The least and the greatest value of each channel, less its anchor."""
    return (LOWEST - grid.anchor_code) * grid.step, (HIGHEST - grid.anchor_code) * grid.step
