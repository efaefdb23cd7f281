"""The `measure(plan)` that a search is given: build with plain ranges, and time in turns with float."""

from __future__ import annotations

import logging
import math
from dataclasses import asdict

import trtq
from trtq import cache
from trtq.inputs.samples import Samples
from trtq.runtime.errors import BuildError
from trtq.runtime.percentiles import percentile_of
from trtq.runtime.values import Timing
from trtq.search.problem import FLOAT, Choice
from trtq.search.profile import MAX_BUILDS
from trtq.search.trials import Measurement, Trials
from trtq.verbs.building.bench import Bench, Built
from trtq.verbs.building.choices import Choices
from trtq.verbs.building.request import Request
from trtq.verbs.building.timings import Record, Timings

log = logging.getLogger(__name__)

PLOTTED_SAMPLES = 8  # a plan's simulated error is for the report's chart alone


def budget_ms(request: Request, timing: Timing) -> float | None:
    """With --speedup, the budget follows the float engine's time in the same process."""
    return (timing.baseline or timing).value_ms / request.speedup if request.speedup else request.target_ms


def _undisturbed_ms(timing: Timing) -> float:
    # Other programs only ever add time, so the fast runs tell most about the engine itself.
    return percentile_of(sorted(timing.samples_ms), 10)


class Measurer:
    def __init__(self, bench: Bench, choices: Choices, baseline: Built, floating: Built) -> None:
        self._bench, self._choices, self._baseline, self._float = bench, choices, baseline, floating
        self._request = request = bench.subject.request
        conditions = cache.digest(
            trtq.__version__,
            bench.info.identity,
            choices.graph.source,
            baseline.engine.settings.to_dict(),
            request.timing.to_dict(),
            bench.subject.workload.timed.digest,
            bench.subject.inputs.split.calibration.digest,
            asdict(bench.fitter.settings),
            asdict(bench.target),
        )
        self.timings = Timings(conditions, bench.time(baseline))
        self.records: dict[Choice, Record] = {}
        usual_limit = MAX_BUILDS if request.search == "profile" else math.inf
        self.trials = Trials(self._measure, request.max_builds or usual_limit)
        if self.trials.measure(FLOAT) is None:
            self.timings.forget_failures()
            raise BuildError(self.trials.failed[FLOAT])

    def build(self, int8: Choice, effort: str) -> Built:
        if int8 == FLOAT:
            return self._float
        return self._bench.build(self._choices.plan(int8, self._float.plan.rest), effort, self._float.islands)

    def simulated_error(self, int8: Choice, effort: str, samples: Samples) -> float:
        fitter, plan = self._bench.fitter, self._choices.plan(int8, self._float.plan.rest)
        return fitter.error(fitter.fit(plan, effort, islands=self._float.islands), samples).error

    def _measure(self, int8: Choice) -> Measurement:
        plan = self._choices.plan(int8, self._float.plan.rest)
        record = self.timings.of([plan.to_json(), self._float.islands], lambda: self._record(int8))
        self.records[int8] = record
        timing, budget = record.timing, budget_ms(self._request, record.timing)
        where = " on the CPU" if self._bench.target.on_cpu else ""
        time = f"p{self._request.percentile:g} {timing.value_ms:.3g} ms{where}"
        log.info(f"Plan {len(self.trials.tried) + 1}: {len(int8)} layers in INT8, {time}.")
        # A speed-up's budget comes from the same process, and drifts with it.
        slowdown = 1.0 if self._request.speedup else self.timings.slowdown(record)
        return Measurement(
            relative=_undisturbed_ms(timing) / _undisturbed_ms(timing.baseline or timing),
            load=slowdown * timing.bound_ms / budget if budget else 0.0,
            profile=[(kernel.nodes, kernel.ms) for kernel in timing.profile],
        )

    def _record(self, int8: Choice) -> tuple[Timing, float]:
        built = self.build(int8, "plain")
        timing = self.timings.baseline if built is self._baseline else self._bench.time(built, self._baseline)
        if built is not self._float:
            built.discard()
        samples = self._bench.subject.inputs.split.select.take(PLOTTED_SAMPLES)
        return timing, self._bench.fitter.error(built.fitted, samples).error
