"""The covariance of the patches that a layer's filters are applied to."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trtq.graph.editing import attribute
from trtq.graph.executor.layers import matmul
from trtq.graph.layers import Layer
from trtq.graph.model import Graph
from trtq.graph.padding import Padding

# Covariances are kept within blocks of this many inputs: larger ones cost more and are less sure.
_BLOCK = 1152
_ROWS_AT_ONCE, _LEAST_UNBATCHED = 512, 256
_ROWS_PER_INPUT, _LEAST_ROWS = 6, 2048


@dataclass(frozen=True)
class Moments:
    products: Tensor  # [groups * blocks, block, block]: the mean of each product of two inputs
    count: int  # of the patches


def blocked(rows: Tensor) -> Tensor:
    """[groups, rows, width] as [groups * blocks, rows, block]."""
    blocks, block = _blocks(rows.shape[2])
    if spare := blocks * block - rows.shape[2]:
        rows = functional.pad(rows, (0, spare))
    return rows.unflatten(2, (blocks, block)).transpose(1, 2).flatten(0, 1)


def unblocked(rows: Tensor, width: int) -> Tensor:
    return rows.unflatten(0, (-1, _blocks(width)[0])).transpose(1, 2).flatten(2)[..., :width]


def _blocks(width: int) -> tuple[int, int]:
    """How many, and their size."""
    blocks = -(-width // _BLOCK)
    return blocks, -(-width // blocks)


class MomentCollector:
    def __init__(self, graph: Graph, layers: Iterable[Layer], samples: int, seed: int) -> None:
        self._by_data: dict[str, dict[str, _Sums]] = {}
        self._by_layer: dict[str, _Sums] = {}
        for layer in (layer for layer in layers if layer.kind != "deconv"):
            # Linear layers that read one tensor, as Q, K and V do, see the same patches.
            readers, key = (
                self._by_data.setdefault(layer.data, {}),
                "" if layer.kind == "linear" else layer.name,
            )
            if key not in readers:
                readers[key] = _Sums(graph, layer, samples, seed)
            self._by_layer[layer.name] = readers[key]

    def add(self, name: str, tensor: Tensor, padding: Padding) -> None:
        for sums in self._by_data.get(name, {}).values():
            sums.add(tensor, padding)

    def finish(self) -> dict[str, Moments]:
        """By layer. A transposed convolution has none."""
        return {name: sums.moments for name, sums in self._by_layer.items()}


class _Sums:
    def __init__(self, graph: Graph, layer: Layer, samples: int, seed: int) -> None:
        self._layer, self._node = layer, graph.nodes[layer.name]
        self._width = layer.inputs // layer.groups * math.prod(layer.kernel)
        blocks, block = _blocks(self._width)
        self._rows_per_sample = -(-max(_ROWS_PER_INPUT * block, _LEAST_ROWS) // samples)
        self._random = np.random.default_rng(seed % 2**64)
        self._count = 0
        self._waiting: list[Tensor] = []
        self._products = torch.zeros(layer.groups * blocks, block, block, device=graph.executor.device)

    def add(self, data: Tensor, padding: Padding) -> None:
        self._waiting.append(self._patches(data, padding).nan_to_num_(0, 0, 0))
        self._count += len(self._waiting[-1])
        if sum(map(len, self._waiting)) >= _ROWS_AT_ONCE:
            self._multiply()

    @cached_property
    def moments(self) -> Moments:
        if self._waiting:
            self._multiply()
        return Moments(self._products.div_(max(self._count, 1)), self._count)

    def _multiply(self) -> None:
        patches = torch.cat(self._waiting)
        self._waiting.clear()
        rows = blocked(patches.reshape(len(patches), self._layer.groups, self._width).transpose(0, 1))
        if rows.shape[2] < _LEAST_UNBATCHED:
            self._products.baddbmm_(rows.mT, rows)
        else:
            for products, block in zip(self._products, rows):
                products += matmul(block.T.contiguous(), block)

    def _patches(self, data: Tensor, padding: Padding) -> Tensor:
        """A random choice of real positions, each with its channels and then its taps."""
        real = padding.real(data)
        if self._layer.kind == "linear":
            windows = data.reshape(-1, data.shape[-1])
            places = torch.Size([len(windows)])
            real = None if real is None else real.expand(*data.shape[:-1], 1).ravel()
        else:
            windows = self._windows(data)
            places = windows.shape[: data.ndim - 1]
            real = None if real is None or real.numel() != len(data) else real[:, 0].expand(places).ravel()
        candidates = np.arange(places.numel()) if real is None else real.nonzero()[:, 0].cpu().numpy()
        wanted = min(self._rows_per_sample * padding.count, len(candidates))
        chosen = np.unravel_index(self._random.choice(candidates, wanted, replace=False), places)
        return windows[tuple(map(torch.from_numpy, chosen))].flatten(1)

    def _windows(self, data: Tensor) -> Tensor:
        """A view: [batch, *positions, channels, *kernel]."""
        kernel, rank = self._layer.kernel, len(self._layer.kernel)
        strides, dilations = (attribute(self._node, name, [1] * rank) for name in ("strides", "dilations"))
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
        if self._layer.padded:
            pads = attribute(self._node, "pads") or [span // 2 for span in spans] * 2
            data = functional.pad(
                data, [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)]
            )
        for axis, (span, stride, dilation) in enumerate(zip(spans, strides, dilations), 2):
            data = data.unfold(axis, span, stride)[..., ::dilation]
        return data.movedim(1, rank + 1)
