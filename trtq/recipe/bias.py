"""Bias correction: taking out the mean error that quantizing leaves in each layer's output channels.

That error comes from rounded weights, from clipped inputs, and from noise that a ReLU turned into an offset.
So it is measured in the quantized model, each layer after those before it have been corrected.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from torch import Tensor

from trtq.export.folding import bias_of
from trtq.export.recipe import Recipe
from trtq.graph.executor.tensors import along
from trtq.graph.model import Feeds
from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.inputs.samples import Samples
from trtq.progress import track
from trtq.recipe.simulator import Simulator

_MOST_SAMPLES = 32


def correct_biases(placement: Placement, recipe: Recipe, samples: Samples) -> Recipe:
    graph, samples, simulator = placement.graph, samples.take(_MOST_SAMPLES), Simulator(placement, recipe)
    layers = {layer.output: layer for layer in placement.layers if layer.bias_at}
    lost: dict[str, Any] = defaultdict(float)
    counts: Counter[str] = Counter()

    def add_batch(feeds: Feeds, padding: Padding) -> None:
        def total(name: str, tensor: Tensor) -> Tensor:
            sums = padding.by_sample(padding.blank(tensor), layers[name].axis).sum((0, 1))
            return sums.nan_to_num_(0, 0, 0)

        def note(name: str, tensor: Tensor) -> None:
            if name in layers:
                lost[name] = lost[name] + total(name, tensor)
                counts[name] += padding.positions(tensor, layers[name].axis)

        def correct(name: str, tensor: Tensor) -> Tensor | None:
            if name not in layers:
                return None
            lost[name] = lost[name] - total(name, tensor)
            return tensor + along(lost[name] / max(counts[name], 1), tensor, layers[name].axis)

        graph.executor.run(feeds, graph.scored, observe=note)
        simulator(feeds, observe=correct)

    for batch in (
        track(graph.batches(samples), "Correcting biases", graph.batch_count(samples)) if layers else ()
    ):
        add_batch(*batch)
    biases = {x.name: bias_of(placement, x) + lost[name] / max(counts[name], 1) for name, x in layers.items()}
    return replace(recipe, biases=biases)
