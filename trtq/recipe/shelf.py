"""Batches of tensors, in memory up to a cap and on disk past it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trtq import cache
from trtq.graph.executor.tensors import from_numpy, memory_order

Tensors = dict[str, Any]


class Shelf(Sequence[Tensors]):
    """The file has no name, so it is gone with the shelf, even if the process is killed."""

    def __init__(self, batches: Iterable[Tensors], cap: int, device: torch.device) -> None:
        self._device, self._room = device, cap
        self._file = tempfile.TemporaryFile(dir=cache.folder("jobs"))  # noqa: SIM115
        self._batches = [{name: self._put(value) for name, value in batch.items()} for batch in batches]

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Tensors:  # type: ignore[override]
        return {
            name: self._get(*x) if isinstance(x, tuple) else x for name, x in self._batches[index].items()
        }

    def _put(self, value: Any) -> Any:
        value = from_numpy(value) if isinstance(value, np.ndarray) else value
        if not isinstance(value, Tensor):
            return value
        # The layout is kept, since another one would change the order of sums, and so the result.
        order = memory_order(value)
        dense = value.permute(order).contiguous()
        undo = np.argsort(order).tolist()
        self._room -= dense.nbytes
        if self._room >= 0:
            # A view would keep all the memory of the tensor that it was cut from.
            return (dense.clone() if dense.untyped_storage().nbytes() > dense.nbytes else dense).permute(undo)
        start = self._file.tell()
        np.save(self._file, dense.cpu().numpy())
        return start, undo

    def _get(self, start: int, undo: list[int]) -> Tensor:
        self._file.seek(start)
        return torch.from_numpy(np.load(self._file)).to(self._device).permute(undo)
