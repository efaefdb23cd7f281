"""Parsing an ONNX file and leaving its float weights on disk. Protobuf would hold them three times over."""

from __future__ import annotations

import math
import mmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from trtq.runtime.onnx_outline import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA
from trtq.runtime.wire import Message

_FLOATS: dict[int, np.dtype] = {
    onnx.TensorProto.FLOAT: np.dtype("<f4"),
    onnx.TensorProto.FLOAT16: np.dtype("<f2"),
}


class Stored(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def read(self, path: Path) -> np.ndarray:
        return np.fromfile(path, self.dtype, math.prod(self.shape), offset=self.offset).reshape(self.shape)


def parse_weightless(path: Path) -> tuple[onnx.ModelProto, dict[str, Stored]]:
    """The model, and where the initializers lie that it lacks the data of. Damage raises DecodeError."""
    with path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return _parse(content)
        except (ValueError, IndexError, KeyError) as error:
            raise DecodeError("it is cut short or damaged") from error


def _parse(content: mmap.mmap) -> tuple[onnx.ModelProto, dict[str, Stored]]:
    whole, left = Message(content), {}
    model = onnx.ModelProto.FromString(whole.without(MODEL_GRAPH))
    for graph in whole.messages(MODEL_GRAPH):
        model.graph.MergeFromString(graph.without(GRAPH_INITIALIZER))
        for stored in graph.messages(GRAPH_INITIALIZER):
            tensor = model.graph.initializer.add()
            tensor.MergeFromString(stored.without(TENSOR_RAW_DATA))
            dtype, shape = _FLOATS.get(tensor.data_type), tuple(tensor.dims)
            for span in stored.spans[TENSOR_RAW_DATA][-1:]:
                if dtype is not None and span.stop - span.start == math.prod(shape) * dtype.itemsize:
                    left[tensor.name] = Stored(span.start, dtype, shape)
                else:
                    tensor.raw_data = content[span]
    return model, left
