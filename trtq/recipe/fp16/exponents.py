"""Choosing every tensor's exponent at once, as an integer program.

Folding factors into constants is free. Failing that the fewest Mul nodes are added, and failing
that the fewest operators stay FP32, weighted layers last.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from trtq.graph.editing import attribute, tensors_read
from trtq.graph.flow import SHAPE_READERS
from trtq.recipe.fp16 import algebra
from trtq.recipe.fp16.program import Program
from trtq.recipe.fp16.windows import SUBNORMAL_STEPS, UNBOUNDED, Slot, Use, Window

# The largest shifts whose factor is a normal number, in FP16 and in FP32.
HALF_SHIFT, _FLOAT_SHIFT = 14, 126
_SUBNORMAL_COST, _MUL_COST, _FP32_COST, _FP32_LAYER_COST = 1, 4, 1000, 10000
# Among equally cheap graphs: keep digits first, then follow the rule for parameters, then change little.
_DIGIT_COST, _RULE_COST, _CHANGE_COST = 256, 16, 1


@dataclass(frozen=True)
class Exponents:
    """A use whose exponent is not its tensor's needs a Mul. A slot outside its window is FP32."""

    of: dict[Slot, int]
    fp32_nodes: list[ir.Node]


def choose_exponents(
    model: ir.Model, nodes: Collection[ir.Node], windows: Mapping[Slot, Window], pinned: Collection[Slot]
) -> Exponents:
    """`nodes` are those that could be FP16; `pinned` tensors and uses keep their true values."""
    problem = _Problem(model, nodes, windows, pinned)
    program, structure = problem.program, problem.structure_costs
    values = program.minimize(problem.tuning_costs, dict.fromkeys(structure, 0))
    if values is None:
        # With every risky node in FP32 no exponent need change, so there is a solution.
        retreat = {switch: int(switch in problem.fp32.values()) for switch in structure}
        cheapest = program.minimize(structure, {}) or program.minimize(structure, retreat)
        assert cheapest is not None
        values = (
            program.minimize(problem.tuning_costs, {switch: cheapest[switch] for switch in structure})
            or cheapest
        )
    exponents = {slot: values[variable] for slot, variable in problem.exponents.items()}
    return Exponents(exponents, [node for node, switch in problem.fp32.items() if values[switch]])


class _Problem:
    def __init__(
        self,
        model: ir.Model,
        nodes: Collection[ir.Node],
        windows: Mapping[Slot, Window],
        pinned: Collection[Slot],
    ) -> None:
        self.program = Program()
        self.exponents: dict[Slot, int] = {}
        self.fp32: dict[ir.Node, int] = {}
        self.structure_costs: dict[int, float] = {}
        self.tuning_costs: dict[int, float] = {}
        self._nodes, self._windows, self._pinned = nodes, windows, pinned
        # For each slot that may be left in FP32, the switch that does so.
        self._waived: dict[Slot, int] = {}
        for value in filter(algebra.is_float, model.graph.inputs):
            self._pin(self._add_slot(value, None))
        for node in model.graph:
            self._add_node(node)
        for index, value in enumerate(model.graph.outputs):
            if value in self.exponents:
                self._pin(self._add_use((None, index), value))

    def _add_node(self, node: ir.Node) -> None:
        if node.op_type in SHAPE_READERS:
            return
        at = {index: self._add_use((node, index), node.inputs[index]) for index in algebra.float_inputs(node)}
        at |= {
            ~k: self._add_slot(value, node) for k, value in enumerate(node.outputs) if algebra.is_float(value)
        }
        if node not in self._nodes:
            captured = [v for v in tensors_read(node) if v in self.exponents and v not in node.inputs]
            for variable in (*at.values(), *(self.exponents[value] for value in captured)):
                self._pin(variable)
            return
        for equation in algebra.equations(node):
            self.program.require([(at[position], weight) for position, weight in equation.items()], 0, 0)
        scaled_with = algebra.epsilon_operand(node)
        if scaled_with and scaled_with[0] in at and (epsilon := attribute(node, "epsilon", 1e-5)):
            # The scaled epsilon must fit in FP32.
            self.program.require([(at[scaled_with[0]], scaled_with[1])], math.log2(epsilon) - _FLOAT_SHIFT)

    def _add_use(self, use: Use, value: ir.Value | None) -> int:
        reader = use[0]
        if value is None or value not in self.exponents:
            return self._add_slot(use, reader)
        source, producer = self.exponents[value], value.producer()
        # A Mul can as well follow a mere move; and one after DQ would keep its layer from INT8.
        moves = reader is not None and reader.op_type in algebra.MOVES and producer is not None
        if use not in self._windows or moves or (producer and producer.op_type == "DequantizeLinear"):
            self.exponents[use] = source
            if value in self._waived:
                self._keep_fp32_if(self._waived[value], reader)
            return source
        variable = self._add_slot(use, reader)
        # A layer's bias and activation fuse with it only while they follow it directly.
        added = self._switch(_MUL_COST + (producer is not None and producer.op_type in algebra.LAYERS))
        reach = [(added, -HALF_SHIFT)]
        if waivers := [self._waived[slot] for slot in (value, use) if slot in self._waived]:
            in_fp32 = self._switch(_FP32_COST)
            reach.append((in_fp32, HALF_SHIFT - _FLOAT_SHIFT))
            for waived in waivers:
                self.program.require([(added, 1), (waived, 1), (in_fp32, -1)], at_most=1)
        for sign in (1, -1):
            self.program.require([(variable, sign), (source, -sign), *reach], at_most=0)
        return variable

    def _add_slot(self, slot: Slot, owner: ir.Node | None) -> int:
        window, program = self._windows.get(slot, Window()), self.program
        lowest, highest = min(window.lowest, window.highest, 0), max(window.lowest, window.highest, 0)
        variable = self.exponents[slot] = program.variable(lowest, highest)
        if slot in self._pinned:
            self._pin(variable)
        if not window.holds(0):
            waived = self._waived[slot] = program.variable(0, 1)
            program.require([(variable, 1), (waived, window.lowest - lowest)], at_least=window.lowest)
            program.require([(variable, 1), (waived, window.highest - highest)], at_most=window.highest)
            self._keep_fp32_if(waived, owner)
        normal = max(window.highest - SUBNORMAL_STEPS, 0)
        if isinstance(slot, ir.Value) and normal < window.highest < UNBOUNDED:
            # A Mul fuses with its neighbours, so it is a fair price for digits that scaling would cost.
            self.structure_costs[self._excess(variable, 1, normal)] = _SUBNORMAL_COST
        self.tuning_costs[self._excess(variable, 1, window.comfortable)] = _DIGIT_COST
        for sign in (1, -1):
            cost = _RULE_COST if window.preferred else _CHANGE_COST
            self.tuning_costs[self._excess(variable, sign, window.preferred)] = cost
        return variable

    def _excess(self, variable: int, direction: int, start: int) -> int:
        """A variable that, once it has a cost, counts the steps by which this one goes past `start`."""
        excess = self.program.variable(0, 2 * UNBOUNDED)
        self.program.require([(variable, direction), (excess, -1)], at_most=direction * start)
        return excess

    def _keep_fp32_if(self, switch: int, node: ir.Node | None) -> None:
        if node is None or node not in self._nodes:
            return
        if node not in self.fp32:
            self.fp32[node] = self._switch(_FP32_LAYER_COST if node.op_type in algebra.LAYERS else _FP32_COST)
        self.program.require([(switch, 1), (self.fp32[node], -1)], at_most=0)

    def _switch(self, cost: float) -> int:
        switch = self.program.variable(0, 1)
        self.structure_costs[switch] = cost
        return switch

    def _pin(self, variable: int) -> None:
        self.program.require([(variable, 1)], 0, 0)
