"""What quantizing adds to the objective, estimated from the statistics without running the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, Grid
from trtq.graph.layers import Layer
from trtq.recipe.extremes import Extremes
from trtq.recipe.grids import ends
from trtq.recipe.importance import Importance

_LEFT_BY_FEEDBACK = 0.3  # of the weights' rounding noise
_CAUTION = 3  # the worst clipping is rare, so most sets of samples show too little of it


@dataclass(frozen=True)
class Statistics:
    """Of the float model, so one set serves every plan."""

    extremes: Mapping[str, Extremes]
    importance: Mapping[str, Importance]
    layer_gain: Mapping[str, Tensor]
    least_factors: Tensor | None = None  # by variable, where FP16 sets a bound

    def rounding_noise(self, tensor: str, grid: Grid) -> float:
        return float((self.importance[tensor].rounding * grid.step.square()).sum()) / 12

    def clipping_noise(self, tensor: str, grid: Grid, unseen: Extremes, ratios: Tensor) -> Tensor:
        """Summed over the samples of `unseen`, for each of the ratios by which the grid might grow."""
        bottom, top = (ratios[:, None, None] * end for end in ends(grid))
        under, over = bottom + grid.anchor - unseen.lows, unseen.highs - grid.anchor - top
        excess = under.clamp_(min=0).square_() + over.clamp_(min=0).square_()
        return _CAUTION * (excess * self.importance[tensor].clipping).sum((1, 2))

    def weight_noise(self, layer: Layer, peaks: Tensor, factors: Tensor) -> float:
        """`peaks` are the largest magnitudes over the taps of `Layer.as_filters`."""
        steps = (peaks * layer.per_input(factors)[..., 0]).amax(2) / HIGHEST
        power = layer.per_input(self.importance[layer.data].power / factors.square()).sum((2, 3))
        taps = torch.Size(layer.kernel).numel()
        gain = self.layer_gain[layer.name].reshape(layer.groups, -1)
        return _LEFT_BY_FEEDBACK * taps * float((gain * steps.square() * power).sum()) / 12
