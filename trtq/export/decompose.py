"""Newer operators spelled with older ones, in the forms that TensorRT fuses again.

The node itself becomes the last step, and so keeps its name and its result's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from trtq.export.half_scales import FP16_MAX
from trtq.graph.editing import Editor, array_of, attribute, become, input_at

_STATISTIC = "trtq.statistic"


class NotExpressible(Exception):
    """Why a node has no equal in the wanted opset."""


def normalization_statistics(model: ir.Model) -> set[str]:
    """The nodes that were the inside of a normalization. It worked in FP32, and their squares need to."""
    return {str(node.name) for node in model.graph if any(_STATISTIC in value.meta for value in node.outputs)}


def constant_input(node: ir.Node, index: int) -> np.ndarray:
    array = array_of(node.inputs[index])
    if array is None:
        raise NotExpressible(f"its input {index} is not constant")
    return array


def rank_of(node: ir.Node, index: int = 0) -> int:
    value = node.inputs[index]
    if value is None or value.shape is None:
        raise NotExpressible("the rank of its input is unknown")
    return len(value.shape)


def _size(node: ir.Node, index: int, axis: int) -> int:
    value = node.inputs[index]
    size = value.shape[axis] if value and value.shape else None
    if not isinstance(size, int):
        raise NotExpressible(f"axis {axis} of its input {index} has no fixed size")
    return size


def _type(node: ir.Node) -> ir.DataType:
    return (node.inputs[0] and node.inputs[0].dtype) or ir.DataType.FLOAT


def _number(editor: Editor, node: ir.Node, value: float | np.ndarray) -> ir.Value:
    return editor.constant(node, "constant", np.array(value, _type(node).numpy()))


def sizes(editor: Editor, node: ir.Node, *values: int) -> ir.Value:
    return editor.constant(node, "sizes", np.array(values, np.int64))


def _gelu(editor: Editor, node: ir.Node) -> None:
    x, op, number = node.inputs[0], partial(editor.before, node), partial(_number, editor, node)
    if attribute(node, "approximate") == "tanh":
        cubic = op("Add", x, op("Mul", op("Pow", x, number(3)), number(0.044715)))
        gate = op("Tanh", op("Mul", cubic, number(math.sqrt(2 / math.pi))))
    else:
        gate = op("Erf", op("Div", x, number(math.sqrt(2))))
    become(node, "Mul", op("Mul", x, op("Add", gate, number(1))), number(0.5))


def _mish(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    become(node, "Mul", x, editor.before(node, "Tanh", editor.before(node, "Softplus", x)))


def _swish(editor: Editor, node: ir.Node) -> None:
    x, alpha = node.inputs[0], attribute(node, "alpha", 1.0)
    steep = x if alpha == 1 else editor.before(node, "Mul", x, _number(editor, node, alpha))
    become(node, "Mul", x, editor.before(node, "Sigmoid", steep))


def _normalization(editor: Editor, node: ir.Node, *, centred: bool) -> None:
    x, gain, offset = node.inputs[0], node.inputs[1], input_at(node, 2)
    axis = attribute(node, "axis", -1)
    axes = list(range(axis if axis < 0 else axis - rank_of(node), 0))

    def op(op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        result = editor.before(node, op_type, *inputs, **attributes)
        result.meta[_STATISTIC] = True
        return result

    # The operator takes its statistics in FP32, whatever the type of its input.
    widened = _type(node) != ir.DataType.FLOAT
    if widened:
        x = op("Cast", x, to=ir.DataType.FLOAT)
    if centred:
        x = op("Sub", x, op("ReduceMean", x, axes=axes))
    two = editor.constant(node, "two", np.array(2, np.float32))
    epsilon = editor.constant(node, "epsilon", np.array(attribute(node, "epsilon", 1e-5), np.float32))
    y = op("Div", x, op("Sqrt", op("Add", op("ReduceMean", op("Pow", x, two), axes=axes), epsilon)))
    if widened:
        y = op("Cast", y, to=_type(node))
    if offset is None:
        become(node, "Mul", y, gain)
    else:
        become(node, "Add", editor.before(node, "Mul", y, gain), offset)


def _group_norm(editor: Editor, node: ir.Node) -> None:
    x, op, groups = node.inputs[0], partial(editor.before, node), attribute(node, "num_groups")
    number = partial(_number, editor, node)
    grouped = op("Reshape", x, sizes(editor, node, 0, groups, -1))
    unit = number(np.ones(groups)), number(np.zeros(groups))
    normal = op("InstanceNormalization", grouped, *unit, epsilon=attribute(node, "epsilon", 1e-5))
    # Before opset 21 the parameters were per group.
    gain, offset = (
        number(np.repeat(part, _size(node, 0, 1) // part.size).reshape(-1, *[1] * (rank_of(node) - 2)))
        for part in (constant_input(node, 1), constant_input(node, 2))
    )
    become(node, "Add", op("Mul", op("Reshape", normal, op("Shape", x)), gain), offset)


def _attention(editor: Editor, node: ir.Node) -> None:
    op, ints, number = (
        partial(editor.before, node),
        partial(sizes, editor, node),
        partial(_number, editor, node),
    )
    if any(value is not None for value in node.inputs[4:]):
        raise NotExpressible("it keeps a cache of keys and values")
    known = {"is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap"}
    if others := sorted(set(node.attributes) - known - {"softmax_precision"}):
        raise NotExpressible(f"it sets {others[0]}")
    (query, key, value), mask = node.inputs[:3], input_at(node, 3)
    if packed := rank_of(node) == 3:
        heads, shared = attribute(node, "q_num_heads"), attribute(node, "kv_num_heads")
        query, key, value = (
            op("Transpose", op("Reshape", part, ints(0, 0, count, -1)), perm=[0, 2, 1, 3])
            for part, count in ((query, heads), (key, shared), (value, shared))
        )
    else:
        heads, shared = _size(node, 0, 1), _size(node, 1, 1)
    if heads != shared:
        owners = ints(*np.arange(heads) // (heads // shared))
        key, value = (op("Gather", part, owners, axis=1) for part in (key, value))
    scale = attribute(node, "scale") or (_size(node, 0, -1) / (heads if packed else 1)) ** -0.5
    scores = op("MatMul", op("Mul", query, number(scale)), op("Transpose", key, perm=[0, 1, 3, 2]))
    if cap := attribute(node, "softcap"):
        scores = op("Mul", op("Tanh", op("Div", scores, number(cap))), number(cap))
    if mask is not None and mask.dtype != ir.DataType.BOOL:
        scores, mask = op("Add", scores, mask), None
    if attribute(node, "is_causal"):
        everywhere = ir.Tensor(np.ones(1, bool))
        square = op("ConstantOfShape", op("Gather", op("Shape", scores), ints(2, 3)), value=everywhere)
        past = op("Trilu", square, upper=0)
        mask = past if mask is None else op("And", mask, past)
    if mask is not None:
        scores = op("Where", mask, scores, number(-FP16_MAX))
    mixed = op("MatMul", op("Softmax", scores, axis=-1), value)
    if mask is not None and input_at(node, 3) is not None:
        # A query that may see no key gets zeros.
        mixed = op("Mul", mixed, op("ReduceMax", op("Cast", mask, to=_type(node)), axes=[-1]))
    if packed:
        become(node, "Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), ints(0, 0, -1))
    else:
        last = mixed.producer()
        assert last is not None
        become(node, last.op_type, *last.inputs)


def _rotary_embedding(editor: Editor, node: ir.Node) -> None:
    op, ints = partial(editor.before, node), partial(sizes, editor, node)
    (x, cosines, sines), positions = node.inputs[:3], input_at(node, 3)
    heads = attribute(node, "num_heads") if rank_of(node) == 3 else None
    width = _size(node, 0, -1) // (heads or 1)
    turned = attribute(node, "rotary_embedding_dim") or width
    if positions is not None:
        cosines, sines = (op("Gather", table, positions) for table in (cosines, sines))
    cosines, sines = (op("Unsqueeze", table, ints(2 if heads else 1)) for table in (cosines, sines))
    if heads:
        x = op("Reshape", x, ints(0, 0, heads, width))
    pairs = (
        np.arange(turned).reshape(-1, 2).T
        if attribute(node, "interleaved")
        else np.arange(turned).reshape(2, -1)
    )
    real, imaginary = (op("Gather", x, ints(*half), axis=-1) for half in pairs)
    parts = [
        op("Sub", op("Mul", real, cosines), op("Mul", imaginary, sines)),
        op("Add", op("Mul", real, sines), op("Mul", imaginary, cosines)),
    ]
    if turned < width:
        parts.append(op("Slice", x, ints(turned), ints(width), ints(-1)))
    order = ints(*np.argsort(pairs.reshape(-1)), *range(turned, width))
    joined = op("Concat", *parts, axis=-1)
    if heads:
        become(node, "Reshape", op("Gather", joined, order, axis=-1), ints(0, 0, -1))
    else:
        become(node, "Gather", joined, order, axis=-1)


# For each operator, the opset from which it can stay as it is.
DECOMPOSITIONS: dict[str, tuple[int, Callable[[Editor, ir.Node], None]]] = {
    "Attention": (23, _attention),
    "Gelu": (20, _gelu),
    "GroupNormalization": (21, _group_norm),
    "LayerNormalization": (17, partial(_normalization, centred=True)),
    "Mish": (18, _mish),
    "RMSNormalization": (23, partial(_normalization, centred=False)),
    "RotaryEmbedding": (23, _rotary_embedding),
    "Swish": (24, _swish),
}
