"""What lowering each layer to INT8 costs in accuracy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from trtq.graph.flow import name_of
from trtq.graph.padding import Padding
from trtq.graph.plan import Plan
from trtq.recipe.fitter import Fitted, Fitter
from trtq.recipe.passes import watch
from trtq.recipe.simulator import Simulator
from trtq.recipe.weights import tap_peaks

_FEATURE_MAP_SAMPLES = 32
_LEAST = 1e-30


def sensitivities(
    fitter: Fitter, layers: Iterable[str], measure: str = "output", rest: str | None = None
) -> dict[str, float]:
    """For "output", each layer's estimated share of the squared output error, so that they add up.

    The other measures compare a layer's own quantized and float feature maps.
    """
    fitted = fitter.fit(Plan.of(fitter.graph, rest or fitter.target.float_type, layers), "plain")
    if not fitted.placement.layers:
        return {}
    return _on_output(fitter, fitted) if measure == "output" else _on_feature_maps(fitter, fitted, measure)


def _on_output(fitter: Fitter, fitted: Fitted) -> dict[str, float]:
    placement, grids = fitted.placement, fitted.recipe.to(torch.device("cpu")).grids
    graph, statistics = placement.graph, fitter.statistics(placement.graph)
    largest = placement.target.largest_weight
    costs = {
        x.name: statistics.weight_noise(x, tap_peaks(graph, x), grids[x.data].factors, largest)
        for x in placement.layers
    }
    for tensor, quantizer in placement.quantizers.items():
        # A tensor's noise is charged to the layers that make it INT8: its readers, and maybe its writer.
        producer = graph.values[tensor].producer()
        causes = {*quantizer.readers, *([name_of(producer)] if quantizer.written and producer else [])}
        owners = {
            graph.layer_fused_with[node].name for node in causes & graph.layer_fused_with.keys()
        } & costs.keys()
        for name in owners:
            costs[name] += statistics.rounding_noise(tensor, grids[tensor]) / len(owners)
    return costs


def _on_feature_maps(fitter: Fitter, fitted: Fitted, measure: str) -> dict[str, float]:
    placement, simulator = fitted.placement, Simulator(fitted.placement, fitted.recipe)
    graph, sums = placement.graph, defaultdict[str, Tensor](lambda: torch.zeros(6, dtype=torch.float64))

    def note(name: str, data: Tensor, padding: Padding) -> None:
        for layer in placement.layers_reading(placement.quantizers[name]):
            runs = (graph.executor.run, simulator)
            exact, rounded = (run({name: data}, [layer.output])[layer.output] for run in runs)
            sums[layer.name] += _sums(exact, rounded, padding.real(exact))

    samples = fitter.split.fit.take(_FEATURE_MAP_SAMPLES)
    watch(graph, samples, {layer.data for layer in placement.layers}, note, "Comparing feature maps")
    return {layer.name: _measured(measure, *sums[layer.name].tolist()) for layer in placement.layers}


def _sums(exact: Tensor, rounded: Tensor, real: Tensor | None) -> Tensor:
    counted = exact.isfinite() if real is None else exact.isfinite() & real
    exact, rounded = exact[counted].double(), rounded[counted].double()
    parts = (
        exact.abs(),
        exact.square(),
        rounded.square(),
        (exact - rounded).abs(),
        (exact - rounded).square(),
    )
    return torch.tensor([len(exact), *(float(part.sum()) for part in parts)], dtype=torch.float64)


def _measured(
    measure: str,
    count: float,
    magnitude: float,
    energy: float,
    rounded_energy: float,
    absolute: float,
    squared: float,
) -> float:
    count = max(count, 1)
    product = (energy + rounded_energy - squared) / 2
    error = {
        "mse": squared / count,
        "rmse": (squared / count) ** 0.5,
        "mae": absolute / count,
        "cosine": 1 - product / (energy * rounded_energy) ** 0.5
        if energy * rounded_energy
        else float(squared > 0),
    }[measure]
    return max(error, 0) / max(magnitude / count, _LEAST)
