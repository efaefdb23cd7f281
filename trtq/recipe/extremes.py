"""The least and greatest value of each channel, sample by sample."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.inputs.samples import Samples
from trtq.recipe.passes import watch
from trtq_calibrators.masks import BEYOND_ACTIVATIONS

_ROWS = 128  # further samples share rows, so memory does not grow with them


@dataclass(frozen=True)
class Extremes:
    lows: Tensor  # [rows, channels]
    highs: Tensor

    def rows(self, chosen: Tensor) -> Extremes:
        return Extremes(self.lows[chosen], self.highs[chosen])


def measure_extremes(placement: Placement, samples: Samples) -> dict[str, Tensor]:
    """For each quantized tensor, the two parts of `Extremes`, stacked."""
    found: dict[str, Tensor] = {}
    seen: dict[str, int] = defaultdict(int)

    def note(name: str, tensor: Tensor, padding: Padding) -> None:
        bounds = _bounds(tensor, placement.quantizers[name].axis, padding)
        if name not in found:
            # All at once: small tensors kept from each batch would pin the heap between its large ones.
            found[name] = bounds.new_full((_ROWS, *bounds.shape[1:]), -torch.inf)
        if found[name].shape[2] != bounds.shape[2]:
            # An axis whose size varies holds no channels.
            found[name], bounds = (each.amax(2, keepdim=True) for each in (found[name], bounds))
        for row in bounds:
            kept = found[name][seen[name] % _ROWS]
            torch.maximum(kept, row, out=kept)
            seen[name] += 1

    watch(placement.graph, samples, placement.quantizers, note, "Measuring ranges")
    stacked = {
        name: found[name][: seen[name]].transpose(0, 1) if seen[name] else torch.zeros(2, 1, 1)
        for name in placement.quantizers
    }
    return {
        name: torch.stack([-depths, heights]).nan_to_num(0, 0, 0)
        for name, (depths, heights) in stacked.items()
    }


def _bounds(tensor: Tensor, axis: int, padding: Padding) -> Tensor:
    """[real samples, 2, channels]: the negated minimum, and the maximum."""

    def over(real: Tensor | None) -> Tensor:
        low, high = (
            tensor if real is None else torch.where(real, tensor, end) for end in (torch.inf, -torch.inf)
        )
        return torch.stack([-padding.by_sample(low, axis).amin(1), padding.by_sample(high, axis).amax(1)], 1)

    real = padding.real(tensor)
    bounds = over(real)[: padding.count]
    if not (bounds < BEYOND_ACTIVATIONS).all():
        usable = tensor.isfinite() & (tensor > -BEYOND_ACTIVATIONS)
        bounds = over(usable if real is None else usable & real)[: padding.count]
    return bounds.cpu()
