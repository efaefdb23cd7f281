"""For each tensor and each use of it, the exponents at which FP16 holds it well."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from trtq.export.half import reads_half
from trtq.export.half_scales import FP16_MAX, FP16_NORMAL
from trtq.graph.editing import QUANTIZERS, array_of
from trtq.graph.flow import SHAPE_READERS
from trtq.recipe.fp16 import algebra
from trtq.recipe.fp16.bounds import Fp16Settings, exponent_over, exponent_under, parameter_exponent
from trtq.recipe.fp16.demands import Demand, ceiling_of, growth_factors, need_of
from trtq.recipe.fp16.ranges import Range, constant_range, is_divisor

# A node and one of its inputs, or None and one of the graph's outputs.
Use = tuple[ir.Node | None, int]
Slot = ir.Value | Use

# Beyond any exponent that FP32 could call for.
UNBOUNDED = 300
# So many halvings below the normal numbers, seven bits are left, which is about 53 dB.
SUBNORMAL_STEPS = 3
_COARSEST = FP16_NORMAL / 2**SUBNORMAL_STEPS
_BOUNDING = algebra.COMPARISONS | {"Clip", "Max", "Min"}


@dataclass(frozen=True)
class Window:
    """Below `lowest` the tensor may overflow; above `highest` it loses digits that matter."""

    lowest: int = -UNBOUNDED
    highest: int = UNBOUNDED
    # Up to here it has all its digits.
    comfortable: int = UNBOUNDED
    preferred: int = 0
    span: tuple[float, float] = (0.0, 0.0)

    def holds(self, exponent: int) -> bool:
        return self.lowest <= exponent <= self.highest

    @property
    def at_risk(self) -> bool:
        return not self.holds(0) or self.preferred != 0


def find_windows(
    model: ir.Model,
    nodes: Collection[ir.Node],
    ranges: Mapping[str, Range],
    masked: Collection[Slot],
    settings: Fp16Settings,
) -> dict[Slot, Window]:
    """Windows for what the FP16 `nodes` read and write, and for the graph's outputs."""
    growth = growth_factors(model)
    windows: dict[Slot, Window] = {}
    # What all the uses seen so far ask of each tensor.
    demands: dict[ir.Value, Demand] = {}

    def measured(value: ir.Value) -> Range:
        return Range(1, 1) if value in masked else ranges.get(str(value.name), Range())

    def reach(value: ir.Value) -> float:
        array = array_of(value)
        return (
            2 * growth.get(value, 1) * measured(value).peak if array is None else constant_range(array).peak
        )

    def note_use(use: Use, value: ir.Value, demand: Demand) -> None:
        demands[value] = demand.together_with(demands.get(value, demand))
        found = measured(value)._replace(partial_sum=0)
        windows[use] = _activation_window(found, demand, growth.get(value, 1), settings)

    for index, value in enumerate(model.graph.outputs):
        if algebra.is_float(value) and value.producer() in nodes:
            note_use((None, index), value, Demand(measured(value).typical))
    for node in reversed(model.graph):
        results = [value for value in node.outputs if value in demands]
        for value in results:
            found = measured(value)
            if node.op_type == "ReduceL2":
                # The sum of squares under the root must fit as well.
                found = found._replace(partial_sum=4 * found.peak * math.sqrt(settings.high))
                demands[value] = Demand(demands[value].need * math.sqrt(_COARSEST))
            windows[value] = _activation_window(found, demands[value], growth[value], settings)
        if node.op_type in SHAPE_READERS:
            continue
        typical = measured(results[0]).typical if results else 0.0
        demand = reduce(Demand.together_with, [demands[value] for value in results] or [Demand()])
        for index in algebra.float_inputs(node):
            operand = node.inputs[index]
            assert operand is not None
            if node not in nodes:
                if operand.producer() in nodes:
                    note_use((node, index), operand, Demand(measured(operand).typical))
            elif not reads_half(node, index, model.opset_imports[""]) or (node, index) in masked:
                continue
            elif (array := array_of(operand)) is None:
                need = need_of(node, index, measured(operand), typical, demand.need)
                note_use((node, index), operand, Demand(need, ceiling_of(node, index, demand.ceiling, reach)))
            elif not (node.op_type in _BOUNDING or (node.op_type in QUANTIZERS and index)):
                windows[node, index] = _parameter_window(node, index, array, typical, demand.need, settings)
    for value in model.graph.inputs:
        if value in demands:
            windows[value] = _activation_window(measured(value), demands[value], 1, settings)
    return windows


def _activation_window(found: Range, demand: Demand, growth: float, settings: Fp16Settings) -> Window:
    # A bound on partial sums is for the worst order of adding, so it gets less headroom.
    peak = max(found.peak, found.partial_sum / 2)
    if not peak:
        return Window()
    lowest = exponent_under(peak * growth, settings.high)
    if math.isfinite(demand.ceiling) and not found.partial_sum:
        lowest = min(lowest, exponent_under(demand.ceiling, FP16_MAX))
    span = (min(demand.need or math.inf, found.typical), max(found.peak, found.partial_sum))
    if not demand.need:
        return Window(lowest, span=span)
    return Window(
        lowest, exponent_over(demand.need, _COARSEST), exponent_over(demand.need, settings.low), span=span
    )


def _parameter_window(
    node: ir.Node, index: int, array: np.ndarray, result: float, result_need: float, settings: Fp16Settings
) -> Window:
    found = constant_range(array)
    if not found.peak:
        return Window()
    if is_divisor(node, index):
        found = found._replace(least=_least(array))
    elif node.op_type == "Where":
        # A fill value's errors count against the numbers beside it.
        found = found._replace(typical=max(found.typical, result_need))
    need = need_of(node, index, found, result, result_need) or found.typical
    least, preferred = found.typical, 0
    if found.peak > settings.high or max(found.peak, need) < settings.low:
        least = _least(array)
        preferred = parameter_exponent(least, found.peak, settings)
    lowest = exponent_under(found.peak, settings.high)
    highest, comfortable = exponent_over(need, _COARSEST), exponent_over(need, settings.low)
    return Window(lowest, highest, comfortable, preferred, (least, found.peak))


def _least(array: np.ndarray) -> float:
    return float(np.abs(array[np.isfinite(array) & (array != 0)]).min())
