"""Measuring how large and how small a model's float tensors get, in one pass over the samples."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from trtq.export.half_scales import FP16_MAX
from trtq.graph.editing import attribute, is_standard, tensors_read
from trtq.graph.executor import Executor
from trtq.graph.executor.tensors import flat, from_numpy
from trtq.recipe.fp16.algebra import LAYERS, powers

Ranges = Mapping[str, Sequence[float]]
_SAMPLED = 2048
# A layer's partial sums are computed only when a cheap bound on them is above this.
_HARMLESS_SUM = 2048.0
_ROW_NORMS = ("LayerNormalization", "RMSNormalization")


class Range(NamedTuple):
    """Finite magnitudes. Each is 0 where there were none, or where nothing depends on it."""

    peak: float = 0.0
    typical: float = 0.0
    # The smallest non-zero element of a divisor, or the smallest row of what a normalization reads.
    least: float = 0.0
    # The most that a running sum can reach while the tensor is computed, in any order of adding.
    partial_sum: float = 0.0


def measure_ranges(model: ir.Model, batches: Iterable[Mapping[str, np.ndarray]]) -> dict[str, Range]:
    """The range of each float tensor ahead of any plugin. The result survives a trip through JSON."""
    executor = Executor(model)
    nodes = measurable_nodes(model)
    read = {value for node in nodes for value in tensors_read(node)}
    ends = [str(value.name) for node in nodes for value in node.outputs if value.name and value not in read]
    uses = [(node, index, value.name) for node in nodes for index, value in enumerate(node.inputs) if value]
    by_element = {name for node, index, name in uses if is_divisor(node, index)}
    by_row = {name for node, index, name in uses if node.op_type in _ROW_NORMS and index == 0} - by_element
    seen: dict[str, list[Range]] = defaultdict(list)
    sums: dict[str, float] = {}
    terms: dict[str, int] = {}
    gains: dict[ir.Node, float] = {}

    def note_sums(node: ir.Node, inputs: list[Any]) -> list[Any]:
        if node.op_type in LAYERS and inputs[0].dtype == torch.float32:
            weights, result = node.inputs[1], str(node.outputs[0].name)
            if node not in gains or not (weights and weights.is_initializer()):
                gains[node] = _largest_gain(node, inputs[1])
            sums[result] = gains[node] * _peak(inputs[0])
            if sums[result] > _HARMLESS_SUM:
                sums[result] = _unsigned_peak(executor, node, inputs)
        elif node.op_type == "ReduceSum" and inputs[0].dtype == torch.float32:
            sums[str(node.outputs[0].name)] = _unsigned_peak(executor, node, inputs)
        elif _is_mean_square(node):
            terms[str(node.outputs[0].name)] = inputs[0].numel()
        return inputs

    def observe(name: str, tensor: Tensor) -> None:
        if tensor.dtype == torch.float32:
            found = _range_of(tensor, name in by_element, name in by_row)
            if name in sums:
                # The positive and the negative terms add up to the unsigned sum, and differ by the result.
                found = found._replace(partial_sum=(sums[name] + found.peak) / 2)
            elif name in terms and found.peak:
                found = found._replace(partial_sum=found.peak * terms[name] / tensor.numel())
            seen[name].append(found)

    with torch.no_grad():
        for feeds in batches:
            executor.run(feeds, ends, edit=note_sums, observe=observe)
    return {name: _merged(found) for name, found in seen.items()}


def constant_range(array: np.ndarray) -> Range:
    return _range_of(from_numpy(array), by_element=False, by_row=False)


def measurable_nodes(model: ir.Model) -> list[ir.Node]:
    """Those that depend on no plugin."""
    unknown: set[ir.Value] = set()
    for node in model.graph:
        if not is_standard(node) or not unknown.isdisjoint(tensors_read(node)):
            unknown.update(node.outputs)
    return [node for node in model.graph if unknown.isdisjoint(node.outputs)]


def is_divisor(node: ir.Node, index: int) -> bool:
    """Whether the smallest elements of this input decide the largest of the result."""
    return node.op_type == "Log" or powers(node).get(index, 0) < 0


def _is_mean_square(node: ir.Node) -> bool:
    source = node.inputs[0].producer() if node.op_type == "ReduceMean" and node.inputs[0] else None
    return source is not None and (
        source.op_type == "Pow" or (source.op_type == "Mul" and len(set(source.inputs)) == 1)
    )


def _unsigned_peak(executor: Executor, node: ir.Node, inputs: list[Any]) -> float:
    """The node's largest result if no term cancelled another."""
    named = {str(value.name): x for value, x in zip(node.inputs, inputs) if value is not None}
    unsigned = {name: x.abs() if x.is_floating_point() else x for name, x in named.items()}
    (result,) = executor.run(unsigned, [str(node.outputs[0].name)]).values()
    return _peak(result)


def _largest_gain(layer: ir.Node, weights: Tensor) -> float:
    """The largest sum of magnitudes among the weights of one output."""
    if layer.op_type == "ConvTranspose":
        weights = weights.transpose(0, 1)
    elif layer.op_type == "MatMul" or (layer.op_type == "Gemm" and not attribute(layer, "transB")):
        return _peak(weights.abs().sum(max(weights.ndim - 2, 0)))
    return _peak(weights.abs().flatten(1).sum(1))


def _peak(tensor: Tensor) -> float:
    if tensor.numel() == 0:
        return 0.0
    peak = torch.maximum(tensor.amax(), -tensor.amin()).item()
    return abs(peak) if math.isfinite(peak) else _peak(tensor.nan_to_num(0, 0, 0))


def _range_of(tensor: Tensor, by_element: bool, by_row: bool) -> Range:
    peak = _peak(tensor)
    if peak == 0:
        return Range()
    sample = _magnitudes(flat(tensor)[:: tensor.numel() // _SAMPLED | 1])
    # Huge fill values must not hide the numbers beside them.
    ordinary = sample[sample <= FP16_MAX]
    if 20 * ordinary.size >= sample.size:
        sample = ordinary
    typical = math.sqrt(np.square(sample).mean()) if sample.size else peak
    if not (by_element or by_row):
        return Range(peak, typical)
    smallest = _magnitudes(tensor if by_element else tensor.abs().mean(-1))
    return Range(peak, typical, float(smallest.min(initial=peak)))


def _magnitudes(tensor: Tensor) -> np.ndarray:
    magnitudes = np.abs(tensor.numpy(force=True), dtype=np.float64)
    return magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]


def _merged(batches: list[Range]) -> Range:
    lit = [found for found in batches if found.peak] or [Range()]
    return Range(
        max(found.peak for found in lit),
        statistics.median_low(found.typical for found in lit),
        min(found.least for found in lit),
        max(found.partial_sum for found in batches),
    )
