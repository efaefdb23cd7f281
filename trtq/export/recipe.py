"""The constants for one placement, in terms of the float graph's own tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from trtq.graph.executor.tensors import along
from trtq.graph.layers import Layer

LOWEST, HIGHEST = -128, 127


@dataclass(frozen=True)
class Grid:
    """The values that a quantized activation can take. All but `scale` hold one entry, or one per channel.

    The file has only the per-tensor `scale`: the factors and offsets are folded into other constants.
    """

    scale: Tensor
    factors: Tensor
    # A value and its code, which stay put when the scale changes.
    anchor: Tensor
    anchor_code: Tensor

    @property
    def step(self) -> Tensor:
        return self.scale * self.factors

    @property
    def zero(self) -> Tensor:
        """The code of 0; a whole number, so that zeros stay exact."""
        return (self.anchor_code - self.anchor / self.step).round()

    @property
    def offset(self) -> Tensor:
        """The value of code 0."""
        return -self.zero * self.step

    def snap(self, tensor: Tensor, axis: int) -> Tensor:
        step, least, most = (along(values, tensor, axis) for values in self.limits)
        return (tensor / step).round_().clamp_(least, most).mul_(step)

    @cached_property
    def limits(self) -> tuple[Tensor, Tensor, Tensor]:
        """The step, and the least and most steps from 0."""
        zero = self.zero
        return self.step, LOWEST - zero, HIGHEST - zero


@dataclass(frozen=True)
class Weights:
    """A layer's weight times its input's factors, as codes in the layout of `Layer.as_filters`."""

    codes: Tensor
    scale: Tensor  # one per output channel

    def dequantized(self, layer: Layer, factors: Tensor) -> Tensor:
        """As filters for the float graph's own input."""
        return (self.codes * layer.per_output(self.scale)).div_(layer.per_input(factors))


@dataclass(frozen=True)
class Recipe:
    grids: Mapping[str, Grid] = field(default_factory=dict)  # by tensor
    weights: Mapping[str, Weights] = field(default_factory=dict)  # by layer
    biases: Mapping[str, Tensor] = field(default_factory=dict)  # by layer, where corrected
    factors: Tensor | None = None  # by variable of `Channels`
    steps: tuple[str, ...] = ()  # those that were kept

    def only(self, tensors: Collection[str], layers: Collection[str]) -> Recipe:
        biases = {name: self.biases[name] for name in layers if name in self.biases}
        grids, weights = {x: self.grids[x] for x in tensors}, {x: self.weights[x] for x in layers}
        return Recipe(grids, weights, biases, steps=self.steps)

    def updated(self, part: Recipe) -> Recipe:
        merged = {key: {**vars(self)[key], **vars(part)[key]} for key in ("grids", "weights", "biases")}
        return Recipe(**merged, factors=self.factors, steps=tuple(dict.fromkeys(part.steps)))

    def to_tensors(self) -> dict[str, Any]:
        """In a form that torch.load takes without running any code."""
        parts = {"grids": self.grids, "weights": self.weights}
        return vars(self) | {
            key: {name: _fields(x) for name, x in part.items()} for key, part in parts.items()
        }

    @classmethod
    def from_tensors(cls, stored: dict[str, Any]) -> Recipe:
        grids = {name: Grid(**parts) for name, parts in stored["grids"].items()}
        weights = {name: Weights(**parts) for name, parts in stored["weights"].items()}
        return cls(grids, weights, stored["biases"], stored["factors"], stored["steps"])

    def to(self, device: torch.device) -> Recipe:
        moved = tree_map_only(Tensor, lambda tensor: tensor.to(device), self.to_tensors())
        return self.from_tensors(moved)

    def factors_of(self, variables: Any) -> Tensor | None:
        if self.factors is None or variables is None:
            return None
        return self.factors[torch.as_tensor(variables, device=self.factors.device)]


def _fields(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value)}
