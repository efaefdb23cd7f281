"""One symmetric range for every float tensor, as a calibrator needs."""

from __future__ import annotations

from collections.abc import Callable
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
from trtq.recipe.challenge import RANGE_LEADS, challenge
from trtq.recipe.objective import Objective
from trtq.recipe.passes import Pass, count, watch, watching
from trtq_calibrators import Histogram, threshold

Ranges = dict[str, float]

_MOST_JUDGED = 16
_REARRANGING = (*RESHAPES, "Concat", "Identity", "Transpose")


def calibration_ranges(graph: Graph, samples: Samples, select: Samples, method: str) -> tuple[str, Ranges]:
    """The method and its ranges. "auto" takes the one that does best on `select`, before it has seen them."""
    parts = _parts(graph)
    histograms = {name: Histogram() for name in parts if parts[name] == [name]}

    def note(name: str, tensor: Tensor, padding: Padding) -> None:
        count(histograms[name], tensor, padding.real(tensor), method)

    def collect(part: Samples, without: Samples) -> None:
        held = {entry.digest for entry in without.entries}
        rest = part.only(entry for entry in part.entries if entry.digest not in held)
        watch(graph, rest, histograms, note, "Collecting histograms")

    def range_of(name: str, chosen: str) -> float:
        whole = Histogram()
        for part in parts[name]:
            whole.merge(histograms[part])
        return threshold(whole, chosen)

    def measure() -> tuple[str, Ranges]:
        judged, chosen = select.take(_MOST_JUDGED if method == "auto" else 0), method
        collect(samples, without=select)
        if method == "auto":
            chosen = _best_method(graph, judged, range_of, watching(graph, histograms, note, graph.scored))
        collect(select, without=judged)
        return chosen, {name: range_of(name, chosen) for name in parts}

    return stored.cached(
        stored.path_of("ranges", graph.key, samples.digest, select.digest, method), "cpu", measure
    )


def _parts(graph: Graph) -> dict[str, list[str]]:
    """For each float tensor, the tensors to count for it: itself, or those whose values it rearranges."""
    parts: dict[str, list[str]] = {}
    # Padding may show in one arrangement and not in another.
    padded = graph.mask is not None or (graph.user_model.fixed_batch or 1) > 1
    for name in filter(graph.trace.floats.__contains__, graph.trace.shapes):
        node, parts[name] = graph.values[name].producer(), [name]
        if node is None or padded or node.op_type not in _REARRANGING:
            continue
        sources = list(map(name_of, node.inputs if node.op_type == "Concat" else node.inputs[:1]))
        if all(source in parts for source in sources):
            parts[name] = [part for source in sources for part in parts[source]]
    return parts


def _best_method(graph: Graph, judged: Samples, range_of: Callable[[str, str], float], counting: Pass) -> str:
    """The float pass over the judged samples also counts them, once the methods have given their ranges."""
    weighted = weighted_nodes(graph.model.graph, graph.activations)
    tensors = {node: name for node in weighted if (name := name_of(node.inputs[0])) in graph.trace.floats}
    steps = {
        method: {node: range_of(name, method) / HIGHEST for node, name in tensors.items()}
        for method in RANGE_LEADS
    }
    objective, best, least = Objective(graph, judged, counting), "mse", None
    for method, lead in RANGE_LEADS.items():
        run = partial(graph.executor.run, outputs=graph.scored, edit=partial(_quantize_data, steps[method]))
        if (errors := challenge(objective, run, least, lead)) is not None:
            best, least = method, errors
    return best


def _quantize_data(steps: dict[ir.Node, float], node: ir.Node, inputs: list[Any]) -> list[Any]:
    if node in steps:
        inputs[0] = (inputs[0] / steps[node]).round_().clamp_(LOWEST, HIGHEST).mul_(steps[node])
    return inputs
