"""A placement and its recipe as an ONNX model, with the builder settings that it needs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from trtq.export.decompose import normalization_statistics
from trtq.export.folding import fold, to_array, weight_scales
from trtq.export.half import to_half
from trtq.export.half_scales import FP16_SAFE
from trtq.export.integer_kernels import guard_float_layer, lower_layer
from trtq.export.opset import convert_opset
from trtq.export.packing import pack_products
from trtq.export.qdq import quantize_activations, quantize_weight
from trtq.export.recipe import Recipe
from trtq.export.rules import check_rules
from trtq.graph.editing import QUANTIZERS, Editor, array_of, input_at
from trtq.graph.flow import name_of
from trtq.graph.placement import Placement


@dataclass(frozen=True)
class Exported:
    model: ir.Model
    settings: dict[str, Any]  # fields of BuildSettings


def export(
    placement: Placement, recipe: Recipe, keep_fp32: Collection[str] = (), scored_only: bool = False
) -> Exported:
    """`keep_fp32` names nodes that must not run in FP16, beside the plan's FP32 layers."""
    graph, plan, target = placement.graph, placement.plan, placement.target
    model = graph.model.clone()
    editor, nodes = Editor(model), {name_of(node): node for node in model.graph}
    if scored_only:
        _end_at(model, placement)
    if placement.layers:
        fold(editor, nodes, placement, recipe)
    large = _with_large_biases(nodes, placement)
    if not target.implicit:
        _add_quantizers(editor, model, nodes, placement, recipe)
    model.graph.sort()
    common.IdentityEliminationPass()(model)
    common.RemoveUnusedNodesPass()(model)
    convert_opset(model, *target.opsets)
    model.producer_name = "trtq"
    if target.on_cpu:
        return Exported(model, {})

    by_precision = {
        precision: {
            name for layer in graph.layers if plan.layers[layer.name] == precision for name in layer.own_nodes
        }
        for precision in ("fp32", "fp16")
    }
    half = plan.has_fp16
    rest = set(nodes) - by_precision["fp16"] if plan.rest == "fp32" else by_precision["fp32"]
    held = {*keep_fp32, *rest, *large, *normalization_statistics(model)} if half else set()
    if target.weak_typing:
        settings = _weak_settings(model, placement, half, held)
    else:
        settings = {"strongly_typed": True}
        pack_products(model, plan.int8 - held)
        if half:
            to_half(model, held)
    check_rules(model, target)
    return Exported(model, settings)


def _with_large_biases(nodes: dict[str, ir.Node], placement: Placement) -> set[str]:
    """An offset times a wide filter's sum can pass FP16's range, though the layer's result does not."""
    large = set()
    for (holder, index), layer in placement.graph.bias_slots.items():
        bias = array_of(input_at(nodes[holder], index))
        if layer.name in placement.plan.int8 and bias is not None and abs(bias).max() > FP16_SAFE:
            large |= layer.own_nodes
    return large


def _add_quantizers(
    editor: Editor, model: ir.Model, nodes: dict[str, ir.Node], placement: Placement, recipe: Recipe
) -> None:
    quantize_activations(editor, model, nodes, placement, recipe)
    for layer in placement.layers:
        scales = weight_scales(placement, recipe, layer)
        if placement.target.on_cpu:
            lower_layer(editor, nodes[layer.name], layer, recipe.weights[layer.name].codes, scales)
        else:
            quantize_weight(editor, nodes[layer.name], to_array(scales), layer.weight_axis)
    if placement.target.on_cpu:
        for name in sorted(placement.graph.layer.keys() - placement.plan.int8):
            guard_float_layer(editor, nodes[name])


def _weak_settings(model: ir.Model, placement: Placement, half: bool, held: set[str]) -> dict[str, Any]:
    """A weakly typed builder takes an FP32 graph, flags that allow lower precisions, and flags per layer."""
    plan, made_from = placement.plan, tuple(f"{name}/" for name in held)
    # Q/DQ alone decides what is INT8, and a flag on such a layer may conflict with it.
    precisions = {
        name_of(node): "fp32"
        for node in model.graph
        if (node.name in held or name_of(node).startswith(made_from))
        and node.op_type not in QUANTIZERS
        and node.name not in plan.int8
    }
    if placement.target.implicit and placement.layers:
        precisions = {**plan.layers, **precisions}
    has_qdq = any(node.op_type in QUANTIZERS for node in model.graph)
    return {"fp16": half, "int8": has_qdq or bool(placement.layers), "precisions": precisions}


def _end_at(model: ir.Model, placement: Placement) -> None:
    values, trace = ir.convenience.create_value_mapping(model.graph), placement.graph.trace
    model.graph.outputs.clear()
    for name in placement.graph.scored:
        value = values[name]
        value.type = value.type or ir.TensorType(ir.DataType.FLOAT)
        value.shape = value.shape or ir.Shape([None] * len(trace.shapes[name]))
        model.graph.outputs.append(value)
