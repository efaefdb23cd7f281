"""One symmetric range for every float tensor, as a calibrator needs."""

from __future__ import annotations

from functools import partial
from typing import Any

import onnx_ir as ir
from torch import Tensor

from trtq.export.recipe import HIGHEST, LOWEST
from trtq.graph.flow import RESHAPES, name_of
from trtq.graph.layers import weighted_nodes
from trtq.graph.model import Graph
from trtq.graph.padding import Padding
from trtq.inputs.samples import Samples
from trtq.recipe import stored
from trtq.recipe.contest import RANGE_LEADS, challenge
from trtq.recipe.objective import Objective
from trtq.recipe.passes import count, watch
from trtq_calibrators import Histogram, threshold

Ranges = dict[str, float]

_MOST_JUDGED = 16
_REARRANGING = (*RESHAPES, "Identity", "Transpose")


def calibration_ranges(graph: Graph, samples: Samples, select: Samples, method: str) -> tuple[str, Ranges]:
    """The method and its ranges. "auto" takes the one that does best on `select`, before it has seen them."""
    names = [name for name in graph.trace.shapes if name in graph.trace.floats]
    histograms, counted = _histograms(graph, names)

    def collect(part: Samples) -> None:
        def note(name: str, tensor: Tensor, padding: Padding) -> None:
            count(histograms[name], tensor, padding.real(tensor), method)

        watch(graph, part, counted, note, "Collecting histograms")

    def measure() -> tuple[str, Ranges]:
        held = {entry.digest for entry in select.entries}
        collect(samples.only(entry for entry in samples.entries if entry.digest not in held))
        chosen = _best_method(graph, select, histograms) if method == "auto" else method
        collect(select)
        return chosen, {name: threshold(histograms[name], chosen) for name in names}

    return stored.cached(
        stored.path_of("ranges", graph.key, samples.digest, select.digest, method), "cpu", measure
    )


def _histograms(graph: Graph, names: list[str]) -> tuple[dict[str, Histogram], set[str]]:
    """One for each tensor, and the tensors to count: a rearranged tensor shares its source's."""
    histograms: dict[str, Histogram] = {}
    counted = set()
    # Padding may show in one arrangement and not in another.
    padded = graph.mask is not None or (graph.user_model.fixed_batch or 1) > 1
    for name in names:
        node = graph.values[name].producer()
        source = name_of(node.inputs[0]) if node and node.op_type in _REARRANGING else None
        if source in histograms and not padded:
            histograms[name] = histograms[source]
        else:
            histograms[name] = Histogram()
            counted.add(name)
    return histograms, counted


def _best_method(graph: Graph, select: Samples, histograms: dict[str, Histogram]) -> str:
    objective, best, least = Objective(graph, select.take(_MOST_JUDGED)), "mse", None
    weighted = weighted_nodes(graph.model.graph, graph.activations)
    tensors = {node: name for node in weighted if (name := name_of(node.inputs[0])) in histograms}
    for method, lead in RANGE_LEADS.items():
        steps = {node: threshold(histograms[name], method) / HIGHEST for node, name in tensors.items()}
        run = partial(graph.executor.run, outputs=graph.scored, edit=partial(_quantize_data, steps))
        if (errors := challenge(objective, run, least, lead)) is not None:
            best, least = method, errors
    return best


def _quantize_data(steps: dict[ir.Node, float], node: ir.Node, inputs: list[Any]) -> list[Any]:
    if node in steps:
        inputs[0] = (inputs[0] / steps[node]).round_().clamp_(LOWEST, HIGHEST).mul_(steps[node])
    return inputs
