"""What quantizing adds to the objective, estimated from the statistics without running the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from trtq.export.recipe import Grid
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
    chosen: dict[Any, Any] = field(default_factory=dict)  # what equalizing has made of them so far

    def rounding_noise(self, tensor: str, grid: Grid) -> float:
        return float((self.importance[tensor].rounding * grid.step.square()).sum()) / 12

    def clipping_noise(self, tensor: str, grid: Grid, unseen: Extremes, ratios: Tensor) -> Tensor:
        """Summed over the samples of `unseen`, for each of the ratios by which the grid might grow."""
        bottom, top = ends(grid)
        reaches = torch.stack([grid.anchor - unseen.lows.amin(0), unseen.highs.amax(0) - grid.anchor])
        # Few channels are clipped even before the grid grows.
        rooms = torch.stack([-bottom, top]).expand_as(reaches)
        (clipped,) = (reaches > rooms).any(0).nonzero(as_tuple=True)
        anchor = grid.anchor.expand(reaches.shape[1])[clipped]
        reaches = torch.stack([anchor - unseen.lows[:, clipped], unseen.highs[:, clipped] - anchor])
        excess = (reaches - ratios[:, None, None, None] * rooms[:, None, clipped]).clamp_(min=0).square_()
        return _CAUTION * (excess * self.importance[tensor].clipping[clipped]).sum((1, 2, 3))

    def weight_noise(self, layer: Layer, peaks: Tensor, factors: Tensor, largest: int) -> float:
        """`peaks` are the largest magnitudes over the taps of `Layer.as_filters`."""
        steps = (peaks * layer.per_input(factors)[..., 0]).amax(2) / largest
        power = layer.per_input(self.importance[layer.data].power / factors.square()).sum((2, 3))
        taps = torch.Size(layer.kernel).numel()
        gain = self.layer_gain[layer.name].reshape(layer.groups, -1)
        return _LEFT_BY_FEEDBACK * taps * float((gain * steps.square() * power).sum()) / 12
