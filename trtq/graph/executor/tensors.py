"""Between ONNX's tensors and torch's."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from trtq.runtime.errors import InputError

_TYPES = {
    ir.DataType.BOOL: torch.bool,
    ir.DataType.DOUBLE: torch.float64,
    ir.DataType.FLOAT: torch.float32,
    ir.DataType.FLOAT16: torch.float16,
    ir.DataType.INT8: torch.int8,
    ir.DataType.INT16: torch.int16,
    ir.DataType.INT32: torch.int32,
    ir.DataType.INT64: torch.int64,
    ir.DataType.UINT8: torch.uint8,
}
# Integer constants up to this size are taken for shapes, axes and indices, and stay on the host.
_SHAPE_SIZED = 64


def torch_type(onnx_type: int) -> torch.dtype:
    if onnx_type not in _TYPES:
        raise NotImplementedError(ir.DataType(onnx_type).name)
    return _TYPES[ir.DataType(onnx_type)]


def from_numpy(array: np.ndarray) -> Tensor:
    """A tensor over the array's own memory."""
    array = np.asarray(array, order="C")
    if array.dtype.name == "bfloat16":
        return from_numpy(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings():
        # Mapped weights are read-only, and no operator writes to its inputs.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def along(values: Tensor, tensor: Tensor, axis: int) -> Tensor:
    """Per-channel values, shaped to broadcast along one axis of a tensor."""
    return values.reshape(-1, *[1] * (tensor.ndim - 1 - axis % tensor.ndim))


def flat(tensor: Tensor) -> Tensor:
    """All values in the order of memory, which needs no copy."""
    return tensor.permute(memory_order(tensor)).reshape(-1)


def memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


class Constants(Mapping[str, Tensor]):
    """A graph's initializers, each made into a tensor when first read."""

    def __init__(self, graph: ir.Graph, device: torch.device) -> None:
        self._values, self._device = graph.initializers, device
        self._made: dict[str, Tensor] = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._made:
            stored = self._values[name].const_value
            assert stored is not None
            try:
                tensor = from_numpy(stored.numpy())
            except TypeError as error:
                raise InputError(
                    f"The constant {name!r} is of type {stored.dtype.name}, which trtq cannot compute with. "
                    "Export the model with float or INT8 weights."
                ) from error
            on_host = not tensor.is_floating_point() and tensor.numel() <= _SHAPE_SIZED
            self._made[name] = tensor if on_host else tensor.to(self._device)
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
