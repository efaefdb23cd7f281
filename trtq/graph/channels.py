"""Which channels can be rescaled by changing constants alone.

Each output channel of a layer or a normalization gets a variable. Variables flow through the operators
that commute with a positive factor, and are joined where tensors are added. One that meets any other
operator is pinned: its factor must stay 1. Where a target fuses a Mul into the kernel before it, the result
of an activation such as SiLU, which does not commute, gets new variables too.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
import scipy  # which imports each part on first use

from trtq.graph.editing import array_of, attribute, input_at, tensors_read
from trtq.graph.flow import ACTIVATIONS, NORMALIZATIONS, POOLS, RESHAPES, SHAPE_READERS, name_of, op_of

if TYPE_CHECKING:
    from trtq.graph.layers import Layer
    from trtq.graph.model import Graph

PINNED = 0
_MOVES = (*RESHAPES, "Concat", "Gather", "Slice", "Split", "Transpose")
_HOMOGENEOUS = ("Identity", "LeakyRelu", "PRelu", "Relu")
_GATES = ("Gelu", "HardSigmoid", "Sigmoid", "Softmax", "Tanh")


@dataclass(frozen=True)
class Channels:
    count: int
    # Tensor -> its variables, in a shape that broadcasts to it. Tensors that are all pinned are left out.
    variables: dict[str, np.ndarray]
    # (node, input) -> variables of a constant, outside the layers, that is divided by their factors.
    constants: dict[tuple[str, int], np.ndarray]
    multiplied: tuple[str, ...]  # tensors that need a Mul after their producer, unless their factors are 1

    def of(self, tensor: str, axis: int) -> np.ndarray | None:
        """One variable per channel; None if the tensor has none, or they run along another axis."""
        variables = self.variables.get(tensor)
        return variables.ravel() if variables is not None and _runs_along(variables, axis) else None

    def pinning(self, tensors: Iterable[str]) -> Channels:
        """With the variables of these tensors pinned too."""
        labels = np.arange(self.count)
        for tensor in tensors:
            labels[self.variables[tensor]] = PINNED
        return self.relabelled(labels, self.count)

    def relabelled(self, labels: np.ndarray, count: int) -> Channels:
        def free(found: dict) -> dict:
            return {key: labels[old].astype(np.int64) for key, old in found.items() if labels[old].any()}

        variables = free(self.variables)
        multiplied = tuple(name for name in self.multiplied if name in variables)
        return Channels(count, variables, free(self.constants), multiplied)


def trace_channels(graph: Graph, multiplies: bool) -> Channels:
    tracer = _Tracer(graph, multiplies)
    for node in graph.model.graph:
        if node.op_type not in SHAPE_READERS:
            tracer.visit(node)
    for name in (*graph.scored, *map(name_of, graph.model.graph.outputs)):
        tracer.pin(name)
    return tracer.result()


class _Tracer:
    def __init__(self, graph: Graph, multiplies: bool) -> None:
        self._graph, self._shapes, self._multiplies = graph, graph.trace.shapes, multiplies
        self._multiplied: list[str] = []
        self._count = 1
        self._variables: dict[str, np.ndarray] = {}
        self._constants: dict[tuple[str, int], np.ndarray] = {}
        self._joined = [np.zeros((2, 1), np.int64)]

    def visit(self, node: ir.Node) -> None:
        traced = not node.domain and all(value.name in self._shapes for value in node.outputs)
        carried = self._carry(node) if traced else []
        for value in tensors_read(node):
            # One that is carried as one operand may still be read as another.
            if carried.count(value) < max(node.inputs.count(value), 1):
                self.pin(name_of(value))

    def pin(self, tensor: str) -> None:
        if tensor in self._variables:
            self._join(self._variables[tensor], np.array(PINNED))

    def result(self) -> Channels:
        pairs = np.concatenate(self._joined, axis=1)
        links = scipy.sparse.coo_matrix(
            (np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(self._count,) * 2
        )
        # Components are numbered from that of variable 0, so PINNED keeps its number.
        count, labels = scipy.sparse.csgraph.connected_components(links, directed=False)
        unjoined = Channels(self._count, self._variables, self._constants, tuple(self._multiplied))
        return unjoined.relabelled(labels, count)

    def _carry(self, node: ir.Node) -> list[ir.Value | None]:
        """Give the node's results their variables, and return the inputs whose variables stay free."""
        if layer := self._graph.layer.get(name_of(node)):
            return self._layer(node, layer)
        if node.op_type in NORMALIZATIONS:
            return self._normalization(node)
        if self._multiplies and (axis := self._activation_axis(node)) is not None:
            self._multiplied.append(result := name_of(node.outputs[0]))
            self._set(node.outputs[0], self._fresh(result, axis))
            return []
        if node.op_type == "Mul":
            return self._product(node)
        if not any(value.name in self._variables for value in tensors_read(node)):
            return []
        if node.op_type in ("Add", "Sub"):
            return self._sum(node)
        if node.op_type in _MOVES:
            return self._move(node)
        carrier = node.inputs[node.op_type == "MatMul"]
        variables = self._variables.get(name_of(carrier)) if carrier is not None else None
        passed = None if variables is None else self._through(node, variables)
        if passed is None:
            return []
        self._set(node.outputs[0], passed)
        return [carrier]

    def _activation_axis(self, node: ir.Node) -> int | None:
        """The channel axis, for the last node of a convolution's activation that does not commute."""
        layer = self._graph.layer_fused_with.get(name_of(node))
        if (
            layer is None
            or layer.kind == "linear"
            or self._shapes[name_of(node.outputs[0])] != self._shapes[layer.output]
        ):
            return None
        operands = [value.producer() for value in node.inputs if value is not None]
        gates_itself = node.op_type == "Mul" and all(each and each.name in layer.nodes for each in operands)
        curved = node.op_type in ACTIVATIONS and node.op_type not in _HOMOGENEOUS
        return layer.axis if curved or gates_itself else None

    def _layer(self, node: ir.Node, layer: Layer) -> list[ir.Value | None]:
        if layer.bias_at or node.op_type == "MatMul":
            self._set(node.outputs[0], self._fresh(name_of(node.outputs[0]), layer.axis))
        variables = self._variables.get(layer.data)
        return [node.inputs[0]] if variables is not None and _runs_along(variables, layer.axis) else []

    def _normalization(self, node: ir.Node) -> list[ir.Value | None]:
        result = name_of(node.outputs[0])
        axis = -1 if node.op_type in ("LayerNormalization", "RMSNormalization") else 1
        affine = {index: array_of(value) for index in (1, 2) if (value := input_at(node, index)) is not None}
        if all(
            array is not None and array.shape == (self._shapes[result][axis],) for array in affine.values()
        ):
            variables = self._fresh(result, axis)
            self._set(node.outputs[0], variables)
            self._constants.update({(name_of(node), index): variables.ravel() for index in affine})
        return []

    def _product(self, node: ir.Node) -> list[ir.Value | None]:
        result = name_of(node.outputs[0])
        for index, value in enumerate(node.inputs):
            gain = array_of(value)
            if gain is not None and gain.size > 1 and gain.size == max(gain.shape):
                axis = int(np.argmax(gain.shape)) - gain.ndim
                self._constants[name_of(node), index] = variables = self._fresh(result, axis)
                self._set(node.outputs[0], variables)
                return []
        carriers = [
            value
            for value in node.inputs
            if value is not None and value.name in self._variables and op_of(value) not in _GATES
        ]
        if not carriers:
            return []
        carrier = max(carriers, key=lambda value: self._graph.trace.size(name_of(value)))
        self._set(node.outputs[0], self._variables[name_of(carrier)])
        return [carrier]

    def _sum(self, node: ir.Node) -> list[ir.Value | None]:
        first, second = (self._variables.get(name_of(value)) for value in node.inputs)
        variables = first if first is not None else second
        assert variables is not None
        if first is not None and second is not None:
            self._join(first, second)
            variables = np.broadcast_arrays(first, second)[0]
        else:
            index = int(first is not None)
            constant = array_of(node.inputs[index])
            # Spread over several axes, it would be tied to the sizes that were traced.
            if constant is None or variables.size > max(constant.size, *variables.shape):
                return []
            # A layer's own bias is rescaled with its weight.
            if (name_of(node), index) not in self._graph.bias_slots:
                self._constants[name_of(node), index] = variables
        self._set(node.outputs[0], variables)
        return list(node.inputs)

    def _move(self, node: ir.Node) -> list[ir.Value | None]:
        moved = list(node.inputs if node.op_type == "Concat" else node.inputs[:1])
        settings = [name_of(value) for value in node.inputs[len(moved) :] if value is not None]
        if any(name in self._graph.activations for name in settings) or any(
            name_of(value) not in self._shapes for value in moved
        ):
            return []
        static = self._graph.trace.static
        feeds: dict[str, Any] = {name: static[name] for name in settings if name in static}
        for name in map(name_of, moved):
            variables = self._variables.get(name, np.array(PINNED)).astype(np.int32)
            feeds[name] = np.broadcast_to(variables, self._shapes[name])
        results = self._graph.executor.run(feeds, [name_of(value) for value in node.outputs])
        for value in node.outputs:
            self._set(value, results[name_of(value)].cpu().numpy())
        return moved

    def _through(self, node: ir.Node, variables: np.ndarray) -> np.ndarray | None:
        """The variables of the result of a node that mixes no channels; None for any other node."""
        if node.op_type in _HOMOGENEOUS:
            return variables
        before, after = self._shapes[name_of(node.inputs[0])], self._shapes[name_of(node.outputs[0])]
        if node.op_type == "MatMul":  # attention's weighted sum of values
            return variables if min(len(before), variables.ndim) > 1 and variables.shape[-2] == 1 else None
        spatial = len(before) > 2 and before[:2] == after[:2] and _runs_along(variables, 1)
        if node.op_type == "ReduceMean":
            axes = attribute(node, "axes", array_of(input_at(node, 1)))
            spatial = spatial and axes is not None and all(axis % len(before) > 1 for axis in axes)
        elif node.op_type == "Pad":
            spatial = spatial and (input_at(node, 2) is None or array_of(node.inputs[2]) == 0)
        elif node.op_type not in (*POOLS, "Resize"):
            return None
        return variables.reshape(1, -1, *[1] * (len(after) - 2)) if spatial else None

    def _fresh(self, tensor: str, axis: int) -> np.ndarray:
        shape = [1] * len(self._shapes[tensor])
        shape[axis] = self._shapes[tensor][axis]
        self._count += shape[axis]
        return np.arange(self._count - shape[axis], self._count).reshape(shape)

    def _set(self, value: ir.Value, variables: np.ndarray) -> None:
        rank = len(self._shapes[name_of(value)])
        variables = variables.reshape((1,) * (rank - variables.ndim) + variables.shape)
        for axis in reversed(range(rank)):
            first = variables[(slice(None),) * axis + (slice(1),)]
            if (variables == first).all():
                variables = first
        if variables.any():
            self._variables[name_of(value)] = variables.copy()

    def _join(self, first: np.ndarray, second: np.ndarray) -> None:
        self._joined.append(np.stack(np.broadcast_arrays(first, second)).reshape(2, -1))


def _runs_along(variables: np.ndarray, axis: int) -> bool:
    return variables.ndim > 0 and variables.size == variables.shape[axis]
