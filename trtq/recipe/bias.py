"""Bias correction: taking out the mean error that quantizing leaves in each layer's output channels.

That error comes from rounded weights, from clipped inputs, and from noise that a ReLU turned into an offset.
So it is measured in the quantized model, each layer after those before it have been corrected. Only values
that the layer's ReLU lets through count: the others may be far more, and be wrong in another way.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from torch import Tensor

from trtq.export.folding import bias_of
from trtq.export.recipe import Recipe
from trtq.graph.executor.tensors import along
from trtq.graph.flow import name_of
from trtq.graph.layers import Layer
from trtq.graph.model import Feeds, Graph
from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.graph.sites import ceiling_of
from trtq.inputs.samples import Samples
from trtq.progress import track
from trtq.recipe.simulator import Simulator

_MOST_SAMPLES = 32
_DOUBT = 64  # a mean of this many values is half believed


def correct_biases(placement: Placement, recipe: Recipe, samples: Samples) -> Recipe:
    graph, samples = placement.graph, samples.take(_MOST_SAMPLES)
    errors, simulator = _MeanErrors(placement), Simulator(placement, recipe)
    batches = track(graph.batches(samples), "Correcting biases", graph.batch_count(samples))
    for feeds, padding in batches if errors.layers else ():
        errors.add(simulator, feeds, padding)
    biases = {x.name: bias_of(placement, x) + errors.mean(name) for name, x in errors.layers.items()}
    return replace(recipe, biases=biases)


class _MeanErrors:
    def __init__(self, placement: Placement) -> None:
        self._graph = placement.graph
        self.layers = {layer.output: layer for layer in placement.layers if layer.bias_at}
        self._gates = {gate: name for name, x in self.layers.items() if (gate := _gate(self._graph, x))}
        self._sums: dict[str, Any] = defaultdict(float)
        self._counts: dict[str, Any] = defaultdict(float)

    def mean(self, name: str) -> Tensor:
        return self._sums[name] / (self._counts[name] + _DOUBT)

    def add(self, simulator: Simulator, feeds: Feeds, padding: Padding) -> None:
        gated = set(self._gates.values())
        waiting: dict[str, Tensor] = {}
        passing: dict[str, Tensor] = {}

        def total(name: str, tensor: Tensor) -> Tensor:
            sums = padding.by_sample(padding.blank(tensor), self.layers[name].axis).sum((0, 1))
            return sums.nan_to_num_(0, 0, 0)

        def note(name: str, tensor: Tensor) -> None:
            if name in gated:
                waiting[name] = tensor
            elif name in self.layers:
                self._sums[name] += total(name, tensor)
                self._counts[name] += padding.positions(tensor, self.layers[name].axis)
            if output := self._gates.get(name):
                passing[output] = tensor > 0
                self._sums[output] += total(output, waiting.pop(output) * passing[output])
                self._counts[output] += total(output, passing[output].float())

        def correct(name: str, tensor: Tensor) -> Tensor | None:
            if name not in self.layers:
                return None
            self._sums[name] -= total(name, tensor * passing.pop(name) if name in gated else tensor)
            return tensor + along(self.mean(name), tensor, self.layers[name].axis)

        self._graph.executor.run(feeds, self._graph.scored, observe=note)
        simulator(feeds, observe=correct)


def _gate(graph: Graph, layer: Layer) -> str | None:
    """What the layer's ReLU reads."""
    rectifiers = (graph.nodes[name] for name in layer.nodes if ceiling_of(graph.nodes[name]))
    gate = next((name_of(node.inputs[0]) for node in rectifiers), None)
    return gate if gate and graph.trace.shapes.get(gate) == graph.trace.shapes[layer.output] else None
