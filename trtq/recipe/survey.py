"""The one pass over all the samples that `fast` needs. What it finds serves any plan with fewer layers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from trtq.graph.padding import Padding
from trtq.graph.placement import Placement
from trtq.inputs.samples import Samples
from trtq.recipe import stored
from trtq.recipe.challenge import RANGE_LEADS
from trtq.recipe.clipping import Reaches
from trtq.recipe.grids import Ratios
from trtq.recipe.moments import MomentCollector, Moments
from trtq.recipe.noise import Statistics
from trtq.recipe.passes import watch
from trtq.recipe.plain import tight_recipe
from trtq.recipe.settings import FitSettings


@dataclass(frozen=True)
class Survey:
    ratios: Mapping[str, Ratios]  # by method: its range, over the largest value seen
    moments: Mapping[str, Moments]  # by layer


def survey(
    placement: Placement, statistics: Statistics, samples: Samples, settings: FitSettings, path: Path | None
) -> Survey:
    graph = placement.graph

    def measure() -> dict[str, Any]:
        reaches = Reaches(placement, tight_recipe(placement, statistics, settings)[0], settings.ranges)
        layers = () if "feedback" in settings.skip else placement.layers
        moments = MomentCollector(graph, layers, len(samples), settings.seed)

        def note(name: str, tensor: Tensor, padding: Padding) -> None:
            reaches.add(name, tensor, padding)
            moments.add(name, tensor, padding)

        watch(graph, samples, placement.quantizers, note, "Collecting histograms")
        methods = RANGE_LEADS if settings.ranges == "auto" else [settings.ranges]
        return {
            "ratios": {method: reaches.ratios(method) for method in methods},
            "moments": {name: vars(each) for name, each in moments.finish().items()},
        }

    found = stored.cached(path, graph.executor.device, measure) if path else measure()
    return Survey(found["ratios"], {name: Moments(**parts) for name, parts in found["moments"].items()})
