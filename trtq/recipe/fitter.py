"""From plans to fitted, written and scored models, reusing all that plans have in common."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trtq.export.recipe import HIGHEST, Recipe
from trtq.export.saving import save
from trtq.export.writer import Exported, export
from trtq.graph.executor import Executor
from trtq.graph.executor.memory import release_memory
from trtq.graph.model import Feeds, Graph
from trtq.graph.placement import Placement, place
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.samples import Samples, Split
from trtq.progress import track
from trtq.recipe import stored
from trtq.recipe.contest import Contest
from trtq.recipe.equalize import FACTORS
from trtq.recipe.extremes import Extremes, measure_extremes
from trtq.recipe.fast import fit_fast
from trtq.recipe.importance import Importance, measure_importance
from trtq.recipe.noise import Statistics
from trtq.recipe.objective import Objective
from trtq.recipe.overflow import least_factors
from trtq.recipe.plain import plain_recipe
from trtq.recipe.prepare import Prepared, prepare_for_fp16
from trtq.recipe.ranges import calibration_ranges
from trtq.recipe.reconstruction import reconstruct
from trtq.recipe.references import references
from trtq.recipe.settings import FitSettings
from trtq.recipe.simulator import Simulator
from trtq.recipe.survey import Survey, survey
from trtq.runtime.detector import Detector
from trtq.runtime.judge import Judge
from trtq.runtime.values import Accuracy


@dataclass(frozen=True)
class Fitted:
    placement: Placement
    recipe: Recipe
    keep_fp32: frozenset[str]


@dataclass(frozen=True)
class Written:
    path: Path
    settings: dict[str, Any]  # the fields of BuildSettings that the file needs


class Fitter:
    def __init__(self, graph: Graph, split: Split, target: Target, settings: FitSettings) -> None:
        self.graph, self.split, self.target, self.settings = graph, split, target, settings
        self._statistics: dict[str, Statistics] = {}
        self._objectives: dict[str, Objective] = {}

    @cached_property
    def for_fp16(self) -> Prepared:
        samples = self.split.fit.only([*self.split.fit.entries, *self.split.select.entries])
        return prepare_for_fp16(self.graph, samples, self.settings.fp16)

    def fit(self, plan: Plan, effort: str, islands: bool = False) -> Fitted:
        """`effort` is "plain" (ranges alone, for timing), "fast" or "full"."""
        prepared = self.for_fp16 if plan.has_fp16 else Prepared(self.graph)
        placement = place(prepared.graph, plan, self.target.strongly_typed() if islands else self.target)
        keep_fp32 = frozenset({*prepared.keep_fp32, *(prepared.islands() if islands else ())})
        return Fitted(placement, self._recipe(placement, effort) if placement.layers else Recipe(), keep_fp32)

    def write(self, fitted: Fitted, path: Path, scored_only: bool = False) -> Written:
        exported = self.export(fitted, scored_only)
        save(exported.model, path)
        written = Written(path, exported.settings)
        del exported
        release_memory()
        return written

    def export(self, fitted: Fitted, scored_only: bool = False) -> Exported:
        placement = fitted.placement
        exported = export(placement, fitted.recipe, fitted.keep_fp32, scored_only)
        if not (placement.target.implicit and placement.layers):
            return exported
        method = "kl" if self.settings.ranges == "auto" else self.settings.ranges
        _, ranges = calibration_ranges(placement.graph, self.split.fit, self.split.select, method)
        ranges |= {name: float(grid.scale) * HIGHEST for name, grid in fitted.recipe.grids.items()}
        return replace(exported, settings={**exported.settings, "ranges": ranges})

    @torch.no_grad()
    def error(self, fitted: Fitted, samples: Samples, detector: Detector | None = None) -> Accuracy:
        """Simulated: INT8 as the file has it, and every FP16 tensor really rounded to half."""
        placement, judge = fitted.placement, Judge(detector)
        if placement.target.quantizes_outputs:
            run: Any = Simulator(placement, fitted.recipe)
        else:
            typed = replace(placement, target=replace(placement.target, weak_typing=False, opsets=(13, 99)))
            run = Executor(export(typed, fitted.recipe, fitted.keep_fp32, scored_only=True).model).run
        batches = track(self.references(samples), "Checking the output", self.graph.batch_count(samples))
        for feeds, expected in batches:
            judge.add(expected, {name: result.cpu().numpy() for name, result in run(feeds).items()})
        return judge.result()

    def references(self, samples: Samples, batch: int | None = None) -> Iterator[tuple[Feeds, Feeds]]:
        return references(self.graph, samples, batch)

    def statistics(self, graph: Graph) -> Statistics:
        """For the graph as given or as prepared."""
        if graph.key not in self._statistics:
            every = self._every(graph)
            found = stored.cached(
                self._path("statistics", every, self.settings.seed),
                "cpu",
                lambda: {
                    "extremes": measure_extremes(every, self.split.fit),
                    **measure_importance(every, self.split.fit, self._objective(graph), self.settings.seed),
                },
            )
            self._statistics[graph.key] = Statistics(
                {name: Extremes(*parts) for name, parts in found["extremes"].items()},
                {name: Importance(*parts) for name, parts in found["tensors"].items()},
                found["layers"],
            )
        return self._statistics[graph.key]

    def _every(self, graph: Graph) -> Placement:
        """Every plan's quantized tensors are among those of the plan with all layers in INT8."""
        return place(graph, Plan.of(graph, "fp32", graph.layer), self.target)

    def _survey(self, placement: Placement, statistics: Statistics, settings: FitSettings) -> Survey:
        if settings.ranges != "auto":
            return survey(placement, statistics, self.split.fit, settings, path=None)
        # Here a method's ranges are only candidates, so those of another plan's grids will do.
        every = self._every(placement.graph)
        skipped = [step for step in ("equalize", "shift", "feedback") if step in settings.skip]
        path = self._path("surveys", every, skipped, settings.seed, statistics.least_factors is None)
        return survey(every, statistics, self.split.fit, settings, path)

    def _objective(self, graph: Graph) -> Objective:
        if graph.key not in self._objectives:
            self._objectives[graph.key] = Objective(graph, self.split.select)
        return self._objectives[graph.key]

    @torch.no_grad()
    def _recipe(self, placement: Placement, effort: str) -> Recipe:
        graph, settings = placement.graph, self.settings
        least = self._least_factors(placement)
        statistics = replace(self.statistics(graph), least_factors=least)
        if effort == "plain":
            return plain_recipe(placement, statistics, settings)
        # How much is kept in memory changes no result, and nor do the options of `full` those of `fast`.
        learned = () if effort == "full" else ("learn-scales", "learn-rounding")
        relevant = replace(
            settings, memory=0, skip=(*settings.skip, *learned), unit="block" if learned else settings.unit
        )
        path = self._path(
            "recipes", placement, effort, asdict(relevant), *([] if least is None else ["fp16"])
        )

        def compute() -> dict[str, Any]:
            contest = Contest(placement, self._objective(graph))
            if effort == "fast":
                surveyed = partial(self._survey, placement, statistics)
                return fit_fast(
                    placement, statistics, surveyed, self.split.fit, contest, settings
                ).to_tensors()
            contest.enter(self._recipe(placement, "fast"))
            return reconstruct(
                placement, self.split, contest, settings, path.with_suffix(".units")
            ).to_tensors()

        return Recipe.from_tensors(stored.cached(path, graph.executor.device, compute))

    def _least_factors(self, placement: Placement) -> Tensor | None:
        """None where FP16 bounds no factor, so that both float types share one recipe."""
        if not placement.plan.has_fp16 or placement.target.implicit:
            return None
        key = placement.graph.key, placement.target.fuses_arithmetic, self.split.fit.digest
        path = stored.path_of("headroom", *key)
        least = stored.cached(path, "cpu", lambda: least_factors(placement, self.split.fit))
        return least if least.max() > FACTORS[0] else None

    def _path(self, kind: str, placement: Placement, *more: Any) -> Path:
        target = placement.target
        fusion = (target.on_cpu, target.implicit, target.dla, target.largest_weight)
        samples = (self.split.fit.digest, self.split.select.digest)
        return stored.path_of(kind, placement.graph.key, sorted(placement.plan.int8), fusion, samples, *more)
