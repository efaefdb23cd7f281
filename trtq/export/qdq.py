"""Writing QuantizeLinear and DequantizeLinear nodes where a placement has them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from trtq.export.folding import to_array
from trtq.export.recipe import LOWEST, Grid, Recipe
from trtq.graph.editing import Editor, set_input
from trtq.graph.placement import Placement, Quantizer


def quantize_activations(
    editor: Editor, model: ir.Model, nodes: Mapping[str, ir.Node], placement: Placement, recipe: Recipe
) -> None:
    values = ir.convenience.create_value_mapping(model.graph)
    for tensor, quantizer in placement.quantizers.items():
        grid = recipe.grids[tensor]
        if quantizer.clamp and (grid.zero == LOWEST).all():
            # Left as an Identity, which is removed last, so that no tensor changes its name before then.
            nodes[quantizer.clamp].op_type = "Identity"
            nodes[quantizer.clamp].resize_inputs(1)
        _quantize_activation(editor, model, nodes, placement, recipe, quantizer, values[tensor])


def _quantize_activation(
    editor: Editor,
    model: ir.Model,
    nodes: Mapping[str, ir.Node],
    placement: Placement,
    recipe: Recipe,
    quantizer: Quantizer,
    value: ir.Value,
) -> None:
    grid = recipe.grids[quantizer.tensor]
    added: list[ir.Node] = []

    def apply(op_type: str, *constants: np.ndarray) -> None:
        node = editor.node(
            f"{quantizer.tensor}/{op_type}", op_type, [added[-1].outputs[0] if added else value], {}
        )
        model.graph.append(node)
        for index, array in enumerate(constants, 1):
            editor.set_constant(node, index, array)
        added.append(node)

    if quantizer.inline:
        for op_type, operand in _inline_arithmetic(placement, recipe, quantizer):
            apply(op_type, operand)
    constants = to_array(grid.scale), _zero_point(placement, grid)
    apply("QuantizeLinear", *constants)
    apply("DequantizeLinear", *constants)
    result = added[-1].outputs[0]
    for reader in (nodes[name] for name in sorted(quantizer.readers)):
        for index in [index for index, read in enumerate(reader.inputs) if read is value]:
            reader.replace_input_with(index, result)
    if quantizer.written and value.is_graph_output():
        model.graph.outputs[model.graph.outputs.index(value)] = result
        result.type, result.shape = value.type, value.shape
        value.name, result.name = result.name, value.name


def _inline_arithmetic(
    placement: Placement, recipe: Recipe, quantizer: Quantizer
) -> list[tuple[str, np.ndarray]]:
    graph, grid = placement.graph, recipe.grids[quantizer.tensor]
    trailing = [1] * (len(graph.trace.shapes[quantizer.tensor]) - 2 if quantizer.axis == 1 else 0)
    folded = recipe.factors_of(placement.channels.of(quantizer.tensor, quantizer.axis))
    gain = (1 if folded is None else folded) / grid.factors
    operations = [("Mul", gain)] if (gain != 1).any() else []
    if not placement.target.on_cpu and grid.zero.any():
        operations.append(("Add", grid.zero * grid.scale))
    return [(op_type, to_array(operand).reshape(-1, *trailing)) for op_type, operand in operations]


def _zero_point(placement: Placement, grid: Grid) -> np.ndarray:
    # ONNX Runtime's fast kernels take unsigned activations; TensorRT takes signed ones, centred on 0.
    return (
        np.array(int(grid.anchor_code) - LOWEST, np.uint8)
        if placement.target.on_cpu
        else np.array(0, np.int8)
    )


def quantize_weight(editor: Editor, node: ir.Node, scales: np.ndarray, axis: int) -> None:
    """TensorRT wants float weights behind a Q and a DQ, and stores them as INT8 itself."""
    scale = editor.constant(node, "weight_scale", scales)
    zero = editor.constant(node, "weight_zero", np.zeros(len(scales), np.int8))
    codes = editor.before(node, "QuantizeLinear", node.inputs[1], scale, zero, axis=axis)
    set_input(node, 1, editor.before(node, "DequantizeLinear", codes, scale, zero, axis=axis))
