"""Operators that work on each element alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from trtq.graph.executor.registry import operator, require
from trtq.graph.executor.tensors import along, torch_type

_SAME_IN_TORCH: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "Atan": torch.atan,
    "Ceil": torch.ceil,
    "Cos": torch.cos,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "IsNaN": torch.isnan,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
    "Xor": torch.logical_xor,
    "HardSwish": functional.hardswish,
    "Mish": functional.mish,
    "Softsign": functional.softsign,
    "Max": lambda *operands: reduce(torch.maximum, operands),
    "Min": lambda *operands: reduce(torch.minimum, operands),
    "Sum": lambda *operands: reduce(torch.add, operands),
    "Mean": lambda *operands: reduce(torch.add, operands) / len(operands),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
}
for _name, _kernel in _SAME_IN_TORCH.items():
    operator(_name)(_kernel)
operator("Where", moves=True)(torch.where)


@operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return torch.fmod(a, b) if fmod else torch.remainder(a, b)


@operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    # Given a plain number, torch squares and cubes by multiplying, which is many times faster.
    plain = exponent.ndim == 0 and exponent.is_cpu and not exponent.requires_grad
    return torch.pow(base, exponent.item() if plain else exponent).to(base.dtype)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (bound.item() if isinstance(bound, Tensor) else bound for bound in (min, max))
    return x if low is None and high is None else torch.clamp(x, low, high)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return functional.leaky_relu(x, alpha)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.elu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Tensor:
    return gamma * functional.elu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return torch.clamp(x * alpha + beta, 0, 1)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return functional.gelu(x, approximate=approximate)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


@operator("Cast", moves=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats, which are not covered."""
    return x.to(torch_type(to))


@operator("CastLike", data=1, moves=True)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(like.dtype)


def _along(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    return parameter.reshape(()) if parameter.numel() == 1 else along(parameter, x, axis)


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    kind = zero.dtype if zero is not None else torch_type(output_dtype) if output_dtype else torch.uint8
    require(block_size == 0 and kind in (torch.int8, torch.uint8))
    steps = torch.round(x / _along(scale, x, axis))
    if zero is not None:
        steps = steps + _along(zero, x, axis)
    return steps.clamp(torch.iinfo(kind).min, torch.iinfo(kind).max).to(kind)


@operator("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    require(block_size == 0 and output_dtype == 0)
    steps = x.to(scale.dtype)
    return (steps if zero is None else steps - _along(zero, x, axis).to(scale.dtype)) * _along(scale, x, axis)
