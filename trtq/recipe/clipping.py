"""Ranges by a calibration method, from histograms of the equalized and shifted tensors."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, LOWEST, Grid, Recipe
from trtq.graph.executor.tensors import along
from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.recipe.grids import Ratios
from trtq.recipe.passes import count
from trtq_calibrators import Histogram, threshold


class Reaches:
    """For each scale, a histogram of how far values lie from their anchor; the grid ends at 1."""

    def __init__(self, placement: Placement, recipe: Recipe, method: str) -> None:
        self._placement, self._method = placement, method
        self._measures = {name: _measure(grid) for name, grid in recipe.grids.items()}
        self._histograms: dict[str, Histogram] = defaultdict(Histogram)

    def add(self, name: str, tensor: Tensor, padding: Padding) -> None:
        quantizer, (anchor, up, down) = self._placement.quantizers[name], self._measures[name]
        distance = tensor if anchor is None else tensor - along(anchor, tensor, quantizer.axis)
        reach = distance * along(up, tensor, quantizer.axis)
        if down is not None:
            reach = torch.maximum(reach, distance * along(down, tensor, quantizer.axis))
        count(self._histograms[quantizer.tie], reach, padding.real(tensor), self._method)

    def ratios(self, method: str) -> Ratios:
        by_tie = {tie[0].tie: threshold(self._histograms[tie[0].tie], method) for tie in self._placement.ties}
        return {name: by_tie[quantizer.tie] for name, quantizer in self._placement.quantizers.items()}


def _measure(grid: Grid) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The anchor, and the reach of one unit above it and below it. None where it would change nothing."""
    rooms = HIGHEST - grid.anchor_code, grid.anchor_code - LOWEST
    # A side with hardly any codes, such as GELU's below its minimum, sets no range.
    up, down = (1 / (room.clamp(min=8) * grid.step) for room in rooms)
    lopsided = (grid.anchor_code != 0).any() and (grid.anchor_code != LOWEST).any()
    return grid.anchor if grid.anchor.any() else None, up, -down if lopsided else None
