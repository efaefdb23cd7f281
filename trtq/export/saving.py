"""Saving a model one weight at a time. Protobuf would hold all of them three times over."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx_ir as ir

from trtq.runtime.onnx_outline import GRAPH_INITIALIZER, MODEL_GRAPH, TENSOR_RAW_DATA
from trtq.runtime.wire import field_head

_LARGEST_INLINE = 1800 << 20  # protobuf stops at 2 GiB
_LEAST_STREAMED = 1 << 12


def save(model: ir.Model, path: Path) -> None:
    tensors = {
        name: x.const_value for name, x in model.graph.initializers.items() if x.const_value is not None
    }
    if sum(tensor.nbytes for tensor in tensors.values()) > _LARGEST_INLINE:
        ir.save(model, path, format="protobuf", external_data=f"{path.name}.data")
        return
    streamed = {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _LEAST_STREAMED
    }
    hollow = model.clone()
    for name, tensor in streamed.items():
        hollow.graph.initializers[name].const_value = ir.Tensor(np.empty(0, tensor.dtype.numpy()))
    proto, heads = ir.to_proto(hollow), {}
    for stored in proto.graph.initializer:
        size, start = 0, b""
        if stored.name in streamed:
            stored.dims[:], size = streamed[stored.name].shape.numpy(), streamed[stored.name].nbytes
            stored.ClearField("raw_data")
            start = field_head(TENSOR_RAW_DATA, size)
        head = stored.SerializeToString() + start
        heads[stored.name] = field_head(GRAPH_INITIALIZER, len(head) + size) + head
    proto.graph.ClearField("initializer")
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    size = len(graph) + sum(map(len, heads.values())) + sum(tensor.nbytes for tensor in streamed.values())
    with path.open("wb") as file:
        file.write(proto.SerializeToString() + field_head(MODEL_GRAPH, size) + graph)
        for name, head in heads.items():
            file.write(head)
            if name in streamed:
                file.write(streamed[name].tobytes())
