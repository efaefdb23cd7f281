"""What a sample must hold for each input, once `--shape` has had its say."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtq.inputs.model import Model
from trtq.runtime.errors import InputError, nearest

# Fixed, within limits, free under a name, or free.
Dim = int | range | str | None
ShapeOption = str | Sequence[str] | Mapping[str, int | str | Sequence[int]] | None

_SIZE = r"[1-9]\d{0,8}(?:\.\.[1-9]\d{0,8})?"
_ASSIGNMENT = re.compile(rf"(.+?)\s*[=:]\s*({_SIZE}(?:x{_SIZE})*)")


@dataclass(frozen=True)
class Slot:
    """A module that is not exported yet has no `dtype` or `dims`: its samples decide them."""

    name: str
    dtype: np.dtype | None = None
    dims: tuple[Dim, ...] | None = None
    batched: bool = True
    optional: bool = False

    def accepts(self, shape: Sequence[int], first_axis: int = 0) -> bool:
        """Whether `shape` fits the dimensions from `first_axis` on."""
        if self.dims is None:
            return True
        dims = self.dims[first_axis:]
        return len(shape) == len(dims) and all(map(allows, dims, shape))

    def __str__(self) -> str:
        return f"{self.name!r} {describe(self.dims)}" if self.dims is not None else repr(self.name)


def allows(dim: Dim, size: int) -> bool:
    return size in dim if isinstance(dim, range) else not isinstance(dim, int) or dim == size


def describe(dims: Sequence[Dim]) -> str:
    words = (
        f"{dim[0]}..{dim[-1]}" if isinstance(dim, range) else "?" if dim is None else dim for dim in dims
    )
    return f"[{', '.join(map(str, words))}]"


def slots_of(model: Model) -> tuple[Slot, ...]:
    return tuple(Slot(spec.name, spec.dtype, spec.shape, model.batched(spec)) for spec in model.inputs)


def narrow(slots: Sequence[Slot], shape: ShapeOption) -> tuple[Slot, ...]:
    """Apply sizes given for a dimension (`tokens=64`, `tokens=8..128`) or an input (`image=1x3x480x640`)."""
    inputs = [slot.name for slot in slots]
    symbols = [dim for slot in slots for dim in (slot.dims or ())[1:] if isinstance(dim, str)]
    sizes: dict[Dim, Dim] = {}
    result = list(slots)
    for name, dims in map(_parse, _assignments(shape)):
        if name in symbols and len(dims) == 1:
            sizes[name] = dims[0]
        elif name in inputs:
            slot = result[inputs.index(name)]
            result[inputs.index(name)] = _with_dims(slot, dims)
            sizes.update(
                {old: new for old, new in zip((slot.dims or ())[1:], dims[1:]) if isinstance(old, str)}
            )
        else:
            raise InputError(
                f"--shape names {name!r}, which is no input or free dimension (for the batch, use --batch). "
                f"The model takes {', '.join(map(str, slots))}.{nearest(name, inputs + symbols)}"
            )
    return tuple(
        replace(slot, dims=slot.dims and tuple(sizes.get(dim, dim) for dim in slot.dims)) for slot in result
    )


def _assignments(shape: ShapeOption) -> list[str]:
    if isinstance(shape, Mapping):
        return [
            f"{name}={size if isinstance(size, int | str) else 'x'.join(map(str, size))}"
            for name, size in shape.items()
        ]
    texts = [shape] if isinstance(shape, str) else shape or ()
    return [part.strip() for text in texts for part in text.split(",")]


def _parse(text: str) -> tuple[str, list[Dim]]:
    match = _ASSIGNMENT.fullmatch(text)
    ends = [[int(end) for end in size.split("..")] for size in match[2].split("x")] if match else []
    if not match or any(pair[0] > pair[-1] for pair in ends):
        raise InputError(
            f"Cannot read --shape {text!r}. Write it like tokens=64, tokens=8..128 or image=1x3x480x640."
        )
    return match[1], [pair[0] if pair[0] == pair[-1] else range(pair[0], pair[1] + 1) for pair in ends]


def _with_dims(slot: Slot, dims: list[Dim]) -> Slot:
    old = slot.dims if slot.dims is not None else (None,) * len(dims)
    if len(old) != len(dims) or any(isinstance(was, int) and was != now for was, now in zip(old, dims)):
        raise InputError(
            f"--shape gives {describe(dims)} for the input {slot}. Only its free dimensions can be set."
        )
    if slot.batched and not isinstance(old[0], int) and dims[0] != 1:
        raise InputError(f"--shape gives a batch size for {slot.name!r}. Write 1 there, and use --batch.")
    return replace(slot, dims=(old[0], *dims[1:]))
