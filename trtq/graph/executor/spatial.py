"""Convolutions, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from trtq.graph.executor.registry import ints, operator, require
from trtq.graph.executor.tensors import along, memory_order

Sizes = Sequence[int]
# By default cuDNN rounds FP32 operands to TF32, which has FP16's precision. Of torch's ways to forbid that,
# only this one leaves the settings of the caller's process alone.
_convolution = partial(
    torch._convolution, benchmark=False, deterministic=True, cudnn_enabled=True, allow_tf32=False
)
_MAX_POOLS: dict[int, Callable[..., Tensor]] = {
    1: functional.max_pool1d,
    2: functional.max_pool2d,
    3: functional.max_pool3d,
}
_AVERAGE_POOLS: dict[int, Callable[..., Tensor]] = {
    1: functional.avg_pool1d,
    2: functional.avg_pool2d,
    3: functional.avg_pool3d,
}


def _padding(
    x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
) -> tuple[list[int], list[int]]:
    """How much goes before each spatial axis, and how much after."""
    rank = len(kernel)
    require(rank <= 3)
    if not auto_pad.startswith("SAME"):
        return list(pads[:rank] or [0] * rank), list(pads[rank:] or [0] * rank)
    totals = [
        max((math.ceil(size / stride) - 1) * stride + (width - 1) * dilation + 1 - size, 0)
        for size, width, stride, dilation in zip(x.shape[2:], kernel, strides, dilations)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def _pad(x: Tensor, before: Sizes, after: Sizes, value: float = 0.0) -> Tensor:
    return functional.pad(
        x, [side for sides in zip(before[::-1], after[::-1]) for side in sides], value=value
    )


def _channels_last(x: Tensor) -> Tensor:
    """The CPU's kernels work in this layout, and would otherwise convert to it and back at each layer."""
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 and x.is_cpu else x


@operator("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    rank = weight.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    before, after = _padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    if before != after:
        x, before = _pad(x, before, after), [0] * rank
    return _convolution(_channels_last(x), weight, bias, strides, before, dilations, False, [0] * rank, group)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    require(not auto_pad.startswith("SAME"))
    rank = weight.ndim - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    before, after = _padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    shared = list(map(min, before, after))
    y = _convolution(x, weight, bias, strides, shared, dilations, True, output_padding or [0] * rank, group)
    if before == after:
        return y
    before, after = ([both - own for both, own in zip(shared, side)] for side in (before, after))
    return _pad(y, before, after)


def _pads_itself(kernel: Sizes, before: Sizes, after: Sizes) -> bool:
    return before == after and all(2 * amount <= width for amount, width in zip(before, kernel))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Tensor:
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    before, after = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(x.is_floating_point())
    if not _pads_itself(kernel_shape, before, after):
        require(not ceil_mode)
        x, before = _pad(x, before, after, -math.inf), [0] * rank
    return _MAX_POOLS[rank](_channels_last(x), kernel_shape, strides, before, dilations, bool(ceil_mode))


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    rank = len(kernel_shape)
    strides = strides or [1] * rank
    before, after = _padding(x, kernel_shape, strides, [1] * rank, pads, auto_pad)
    require(set(dilations) <= {1} and all(size >= width for size, width in zip(x.shape[2:], kernel_shape)))
    pool = _AVERAGE_POOLS[rank]
    if _pads_itself(kernel_shape, before, after):
        return pool(x, kernel_shape, strides, before, bool(ceil_mode), bool(count_include_pad))
    require(not ceil_mode)
    mean = pool(_pad(x, before, after), kernel_shape, strides)
    if count_include_pad:
        return mean
    return mean / pool(_pad(torch.ones_like(x[:1, :1]), before, after), kernel_shape, strides)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.amax(list(range(2, x.ndim)), keepdim=True)


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    require(x.ndim == 4)
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    return functional.grid_sample(x, grid, mode, padding_mode, bool(align_corners))


@operator("Resize", data=1)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sizes = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    require(opset >= 11 and not antialias and not exclude_outside and keep_aspect_ratio_policy == "stretch")
    require(mode == "nearest" or (mode == "linear" and x.is_floating_point()))
    axes = axes or range(x.ndim)
    old = torch.tensor([x.shape[axis] for axis in axes], dtype=torch.float32)
    if new := ints(sizes):
        factors = torch.tensor(new) / old
    else:
        assert scales is not None
        factors = scales.detach().cpu()
        new = ints((old * factors).long())
    # Indexing is far quicker with the axes in the order of memory.
    order = memory_order(x)
    axes, x = [order.index(axis % x.ndim) for axis in axes], x.permute(order)
    for axis, size, factor in zip(axes, new, factors.tolist()):
        if factor == 1:
            continue
        last = x.shape[axis] - 1
        at = (
            _source_positions(size, last + 1, factor, coordinate_transformation_mode)
            .clamp(0, last)
            .to(x.device)
        )
        if mode == "nearest":
            x = x.index_select(axis, _ROUNDINGS[nearest_mode](at).long())
        else:
            share = along(at.frac(), x, axis).to(x.dtype)
            x = torch.lerp(x.index_select(axis, at.long()), x.index_select(axis, at.ceil().long()), share)
    return x.permute([order.index(axis) for axis in range(x.ndim)])


_ROUNDINGS = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda at: torch.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: torch.floor(at + 0.5),
}


def _source_positions(size: int, source_size: int, factor: float, convention: str) -> Tensor:
    at = torch.arange(size, dtype=torch.float32)
    if convention == "asymmetric":
        return at / factor
    if convention == "align_corners":
        return at * (source_size - 1) / max(size - 1, 1)
    require(convention in ("half_pixel", "pytorch_half_pixel"))
    return at if size == 1 and convention == "pytorch_half_pixel" else (at + 0.5) / factor - 0.5
