"""Moving a cleaned model to an opset that the target's parser reads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from trtq.export.decompose import DECOMPOSITIONS, NotExpressible, constant_input, rank_of, sizes
from trtq.graph.editing import (
    Editor,
    attribute,
    become,
    input_at,
    is_standard,
    set_attributes,
    take_attribute,
)
from trtq.graph.passes.shapes import infer_shapes
from trtq.runtime.errors import InputError

# Attribute values that are newer than their attribute, and the opset that brought each.
_NEW_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", kind): 18 for op in ("ScatterElements", "ScatterND") for kind in ("max", "min")},
}
# These concern 8-bit floats alone, which the check of types refuses where they are too new.
_FLOAT8_ATTRIBUTES = ("saturate", "round_mode")


def convert_opset(model: ir.Model, lowest: int, highest: int) -> ir.Model:
    """Bring `model`, in place, to the nearest opset in the range. Names survive."""
    source = model.opset_imports[""]
    target = min(max(source, lowest), highest)
    if target == source:
        return model
    infer_shapes(model)
    editor = Editor(model)
    for step in (_decompose, _respell):
        for node in list(filter(is_standard, model.graph.all_nodes())):
            try:
                step(editor, node, source, target)
            except NotExpressible as error:
                raise InputError(
                    f"Node {node.name!r} ({node.op_type}) cannot be written in opset {target}: {error}. "
                    f"Export the model with opset {target}, or target another TensorRT version."
                ) from None
    model.opset_imports[""] = target
    model.ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)])
    common.RemoveUnusedNodesPass()(model)
    infer_shapes(model)
    return model


def _decompose(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if node.op_type in DECOMPOSITIONS:
        since, decomposition = DECOMPOSITIONS[node.op_type]
        if min(source, target) < since:
            if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
                raise NotExpressible("its optional outputs are used")
            node.resize_outputs(1)
            decomposition(editor, node)


def _respell(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if not onnx.defs.has(node.op_type, target):
        raise NotExpressible("the operator is newer")
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
        _reduction(editor, node, source, target)
    elif node.op_type in _RESPELLINGS:
        _RESPELLINGS[node.op_type](editor, node, source, target)
    schema = onnx.defs.get_schema(node.op_type, target)
    for name, held in list(node.attributes.items()):
        if name not in schema.attributes:
            if name not in _FLOAT8_ATTRIBUTES and held.value != _default(node, name, source):
                raise NotExpressible(f"that opset has no attribute {name!r}")
            del node.attributes[name]
        elif isinstance(held.value, str) and _NEW_VALUES.get((node.op_type, name, held.value), 0) > target:
            raise NotExpressible(f"that opset has no {name} {held.value!r}")
    if any(value is not None for value in node.inputs[schema.max_input :]):
        raise NotExpressible("it takes fewer inputs there")
    node.resize_inputs(min(len(node.inputs), schema.max_input))
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for value, formal in zip(values, formals):
            if value is not None and isinstance(value.type, ir.TensorType):
                kind = value.type.dtype.name.lower()
                if f"tensor({kind})" not in formal.types:
                    raise NotExpressible(f"it does not take {kind} there")
    node.version = None


def _default(node: ir.Node, name: str, opset: int) -> object:
    declared = onnx.defs.get_schema(node.op_type, opset).attributes.get(name)
    value = declared and onnx.helper.get_attribute_value(declared.default_value)
    return value.decode() if isinstance(value, bytes) else value


def _reduction(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if target >= 18:
        if (axes := take_attribute(node, "axes")) is not None:
            editor.set_constant(node, 1, np.array(axes, np.int64))
        return
    if input_at(node, 1) is not None and (axes := constant_input(node, 1).tolist()):
        set_attributes(node, axes=axes)
    node.resize_inputs(1)
    if "axes" in node.attributes:
        take_attribute(node, "noop_with_empty_axes")
    elif attribute(node, "noop_with_empty_axes") and node.op_type[6:] in ("Max", "Mean", "Min", "Prod"):
        become(node, "Identity", node.inputs[0])


def _split(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    count, whole = len(node.outputs), node.inputs[0]
    if input_at(node, 1) is not None:
        return
    if target >= 18:
        set_attributes(node, num_outputs=count)
    elif take_attribute(node, "num_outputs"):
        # Before 18 the parts had to be equal; since then the last may be smaller.
        axis = attribute(node, "axis", 0)
        size = whole.shape[axis] if whole and whole.shape else None
        if isinstance(size, int):
            part = -(-size // count)
            editor.set_constant(
                node, 1, np.array([*[part] * (count - 1), size - part * (count - 1)], np.int64)
            )
            return
        ints = partial(sizes, editor, node)
        total = editor.before(node, "Gather", editor.before(node, "Shape", whole), ints(axis))
        each = editor.before(node, "Div", editor.before(node, "Add", total, ints(count - 1)), ints(count))
        last = editor.before(node, "Sub", total, editor.before(node, "Mul", each, ints(count - 1)))
        become(
            node,
            "Split",
            whole,
            editor.before(node, "Concat", *[each] * (count - 1), last, axis=0),
            axis=axis,
        )


def _pad(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if target < 18 and input_at(node, 3) is not None:
        pads = np.zeros((2, rank_of(node)), np.int64)
        pads[:, constant_input(node, 3)] = constant_input(node, 1).reshape(2, -1)
        editor.set_constant(node, 1, pads.reshape(-1))
        node.resize_inputs(3)


def _resize(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if target >= 18 or (axes := take_attribute(node, "axes")) is None:
        return
    if attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NotExpressible("it crops along chosen axes")
    rank = rank_of(node)
    if input_at(node, 3) is None:
        scales = np.ones(rank, np.float32)
        scales[list(axes)] = constant_input(node, 2)
        editor.set_constant(node, 2, scales)
        return
    picks = np.arange(rank, dtype=np.int64)
    picks[list(axes)] = rank + np.arange(len(axes))
    both = editor.before(node, "Concat", editor.before(node, "Shape", node.inputs[0]), node.inputs[3], axis=0)
    node.replace_input_with(3, editor.before(node, "Gather", both, editor.constant(node, "axes", picks)))


def _pool(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if set(attribute(node, "dilations", ())) == {1}:
        take_attribute(node, "dilations")


def _quantize(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if target < 21 and (kind := take_attribute(node, "output_dtype")) and input_at(node, 2) is None:
        editor.set_constant(node, 2, np.zeros(constant_input(node, 1).shape, ir.DataType(kind).numpy()))


def _grid_sample(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if target < 20 <= source and rank_of(node) != 4:
        raise NotExpressible("it samples only images there")
    mode = attribute(node, "mode", "linear").removeprefix("bi")
    set_attributes(node, mode=mode if target >= 20 or mode == "nearest" else f"bi{mode}")


def _roi_align(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if source < 16 <= target:
        set_attributes(node, coordinate_transformation_mode="output_half_pixel")
    elif (
        target < 16 <= source
        and take_attribute(node, "coordinate_transformation_mode") != "output_half_pixel"
    ):
        raise NotExpressible("it places pixels differently there")


def _fourier(editor: Editor, node: ir.Node, source: int, target: int) -> None:
    if source < 20 <= target:
        editor.set_constant(node, 2, np.array(take_attribute(node, "axis", 1), np.int64))
    elif target < 20 <= source:
        set_attributes(node, axis=-2 if input_at(node, 2) is None else int(constant_input(node, 2)))
        node.resize_inputs(2)


_RESPELLINGS: dict[str, Callable[[Editor, ir.Node, int, int], None]] = {
    "AveragePool": _pool,
    "DFT": _fourier,
    "GridSample": _grid_sample,
    "LpPool": _pool,
    "Pad": _pad,
    "QuantizeLinear": _quantize,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Split": _split,
}
