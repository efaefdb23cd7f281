"""Ranges by a calibration method, from histograms of the equalized and shifted tensors."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, LOWEST, Recipe
from trtq.graph.executor.tensors import along
from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.recipe.grids import Ratios
from trtq.recipe.passes import count
from trtq_calibrators import Histogram, threshold


class Reaches:
    """For each scale, a histogram of how far values lie from their anchor; the grid ends at 1."""

    def __init__(self, placement: Placement, recipe: Recipe, method: str) -> None:
        self._placement, self._recipe, self._method = placement, recipe, method
        self._histograms: dict[str, Histogram] = defaultdict(Histogram)

    def add(self, name: str, tensor: Tensor, padding: Padding) -> None:
        quantizer, grid = self._placement.quantizers[name], self._recipe.grids[name]
        up, down = HIGHEST - grid.anchor_code, grid.anchor_code - LOWEST
        # A side with hardly any codes, such as GELU's below its minimum, sets no range.
        up, down = (along(1 / (room.clamp(min=8) * grid.step), tensor, quantizer.axis) for room in (up, down))
        distance = tensor - along(grid.anchor, tensor, quantizer.axis) if grid.anchor.any() else tensor
        reach = distance * up
        if (grid.anchor_code != 0).any() and (grid.anchor_code != LOWEST).any():
            reach = torch.maximum(reach, distance * -down)
        count(self._histograms[quantizer.tie], reach, padding.real(tensor), self._method)

    def ratios(self, method: str) -> Ratios:
        by_tie = {tie[0].tie: threshold(self._histograms[tie[0].tie], method) for tie in self._placement.ties}
        return {name: by_tie[quantizer.tie] for name, quantizer in self._placement.quantizers.items()}
