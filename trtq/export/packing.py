"""Writing INT8 products that read one tensor, as Q, K and V do, as slices of one product.

TensorRT-RTX multiplies them in one kernel either way. Left apart, each needs another to scale its result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from trtq.export.qdq import quantize_weight
from trtq.graph.editing import Editor, array_of, become
from trtq.graph.flow import name_of
from trtq.runtime.values import PACKED

_FEWEST = 3  # the two halves of a gate are scaled in one kernel as it is
_LONGEST_NAME = 3000  # bytes. TensorRT refuses over 4,096, and the names of its tensors are longer.


def pack_products(model: ir.Model, layers: Collection[str]) -> None:
    editor, by_data = Editor(model), defaultdict(list)
    for node in model.graph:
        if node.name in layers and node.op_type == "MatMul":
            by_data[node.inputs[0]].append(node)
    for readers in by_data.values():
        for products in _nameable_runs(readers):
            if len(products) >= _FEWEST:
                _pack(editor, products)
    common.RemoveUnusedNodesPass()(model)


def _nameable_runs(products: list[ir.Node]) -> Iterator[list[ir.Node]]:
    """A decoder's keys and values all read the encoder's output, and may be too many for one name."""
    run: list[ir.Node] = []
    for product in products:
        if len(_joint_name([*run, product]).encode()) > _LONGEST_NAME:
            yield run
            run = []
        run.append(product)
    yield run


def _joint_name(products: list[ir.Node]) -> str:
    """So that an engine's kernel can be traced to each of them."""
    return PACKED.join(map(name_of, products))


def _pack(editor: Editor, products: list[ir.Node]) -> None:
    first, (weights, scales) = products[0], zip(*map(_weight_and_scale, products))
    weight = editor.constant(first, "packed", np.concatenate(weights, 1))
    packed = editor.node(_joint_name(products), "MatMul", [first.inputs[0], weight], {})
    first.prepend(packed)
    quantize_weight(editor, packed, np.concatenate(scales), axis=1)
    ends = np.cumsum([0, *map(len, scales)], dtype=np.int64)
    for index, product in enumerate(products):
        bounds = {"start": ends[index], "end": ends[index + 1], "axis": np.int64(-1)}
        constants = (editor.constant(product, name, np.array([x])) for name, x in bounds.items())
        become(product, "Slice", packed.outputs[0], *constants)


def _weight_and_scale(product: ir.Node) -> list[np.ndarray | None]:
    (quantizer,) = product.predecessors()[-1].predecessors()
    return [array_of(value) for value in quantizer.inputs[:2]]
