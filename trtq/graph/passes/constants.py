"""Computing what does not depend on the inputs, and giving each reader its own constants."""

from __future__ import annotations

import math
import sys

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from trtq.graph.editing import QUANTIZERS, Editor, array_of, attribute, input_at, is_standard, store

# A folded result may always hold this many elements; past it, no more than went into it.
_SMALL = 16384
_GROWING = ("ConstantOfShape", "Expand", "Range", "Tile")


def hold_as_arrays(model: ir.Model) -> None:
    """Decode each tensor once. One left in the parsed file is copied at each read, and keeps it alive."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING:
                store(value, value.const_value.numpy())
    for node in model.graph.all_nodes():
        for name, held in list(node.attributes.items()):
            if held.type == ir.AttributeType.TENSOR and held.value.dtype != ir.DataType.STRING:
                node.attributes[name] = ir.AttrTensor(name, ir.Tensor(held.value.numpy()))


def fold_constants(model: ir.Model) -> None:
    """Fold weights of any size. Q/DQ stays, and so does whatever would make the model larger."""
    import onnxscript.optimizer  # slow to import, and `calibrate` folds nothing

    while True:
        onnxscript.optimizer.fold_constants(
            model, onnx_shape_inference=True, output_size_limit=sys.maxsize, should_fold=_is_worth_folding
        )
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        common.IdentityEliminationPass()(model)
        if not _fold_splits(model.graph):
            break
    common.RemoveUnusedNodesPass()(model)
    for value in model.graph.initializers.values():
        array = array_of(value)
        if array is not None and not array.flags.c_contiguous:
            store(value, array.copy())


def _is_worth_folding(node: ir.Node) -> bool:
    if node.op_type in QUANTIZERS or not is_standard(node) or len(node.outputs) > 1:
        return False
    shape = node.outputs[0].shape
    if shape is None or not shape.is_static():
        return node.op_type not in _GROWING
    read = sum(value.const_value.size for value in node.inputs if value and value.const_value is not None)
    return math.prod(shape.numpy()) <= max(_SMALL, read)


def _fold_splits(graph: ir.Graph) -> bool:
    """onnxscript leaves nodes with several results, and packed attention weights go through one."""
    folded = False
    for node in graph:
        if node.op_type != "Split" or any(value.is_graph_output() for value in node.outputs):
            continue
        whole, sizes, axis = array_of(node.inputs[0]), array_of(input_at(node, 1)), attribute(node, "axis", 0)
        if whole is None or (sizes is None and input_at(node, 1) is not None):
            continue
        if sizes is None:
            sizes = np.full(len(node.outputs), math.ceil(whole.shape[axis] / len(node.outputs)))
        for result, part in zip(node.outputs, np.split(whole, np.cumsum(sizes)[:-1], axis)):
            constant = ir.Value(name=result.name)
            store(constant, part)
            graph.register_initializer(constant)
            result.replace_all_uses_with(constant)
        graph.remove(node, safe=True)
        folded = True
    return folded


def unshare_constants(model: ir.Model) -> None:
    """Give every reader of a float constant its own initializer, over the same memory."""
    editor = Editor(model)
    for value in list(model.graph.initializers.values()):
        array = array_of(value)
        if array is None or value.dtype != ir.DataType.FLOAT:
            continue
        readers = [
            (node, index)
            for node, index in value.uses()
            if node.graph is model.graph and not (node.op_type in QUANTIZERS and index > 0)
        ]
        for node, index in readers[len(readers) == len(value.uses()) :]:
            node.replace_input_with(index, editor.constant(node, str(value.name), array))
