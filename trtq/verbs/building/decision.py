"""From a budget and an error limit to one confirmed engine, with the least work that answers."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace

from trtq.graph.plan import Plan
from trtq.runtime.errors import BuildError
from trtq.runtime.values import Timing
from trtq.search.greedy import greedy_search
from trtq.search.problem import FLOAT, Choice
from trtq.search.profile import profile_search
from trtq.search.sensitivity import sensitivities
from trtq.search.within_error import fastest_within
from trtq.verbs.building.bench import Bench, Built, Quality
from trtq.verbs.building.choices import Choices
from trtq.verbs.building.measuring import Measurer, budget_ms

log = logging.getLogger(__name__)

CONFIRMATIONS = 3
STRATEGIES = {"profile": profile_search, "greedy": greedy_search}


@dataclass(frozen=True)
class Final:
    built: Built
    quality: Quality
    timing: Timing | None  # None where the device cannot run
    target_ms: float | None

    @property
    def load(self) -> float:
        return self.timing.bound_ms / self.target_ms if self.timing and self.target_ms else 0.0

    @property
    def met(self) -> bool | None:
        return None if self.timing is None else self.load <= 1 and self.quality.passed


class Decision:
    def __init__(self, bench: Bench, choices: Choices) -> None:
        self.bench, self.choices, self.request = bench, choices, bench.subject.request
        self.problem = choices.problem()
        self.confirmed: list[Final] = []
        self.notes: list[str] = []
        self.measurer: Measurer | None = None  # once there is a search
        self.float_final: Final | None = None  # the float engine, as the search timed it
        self.baseline: Built | None = None  # the fastest float engine

    def follow(self, plan: Plan) -> Final:
        """--plan."""
        built = self.bench.build(plan, self.request.effort)
        quality = self.bench.examine(built)
        if not quality.passed and plan.rest == "fp16":
            built, quality = self._with_islands(built, quality) or (built, quality)
        if self.bench.info.can_run:
            self.baseline = self._build_baseline()
        return self._confirm(built, quality)

    def search(self) -> Final:
        self.baseline = self._build_baseline()
        floating, quality = self._sound_float(self.baseline)
        measurer = self.measurer = Measurer(self.bench, self.choices, self.baseline, floating)
        trials, timing = measurer.trials, measurer.records[FLOAT].timing
        self.float_final = Final(floating, quality, timing, budget_ms(self.request, timing))
        if not quality.passed:
            return self.float_final
        if self.request.has_budget and trials.clears(FLOAT):
            if (final := self._confirm(floating, quality)).met:
                return final
            trials.missed(FLOAT, final.load)

        trials.measure(self.problem.everything)
        if self.problem.groups and not (self.request.has_budget and trials.hopeless):
            found = sensitivities(self.bench.fitter, self.problem.everything, self.request.measure)
            self.problem = replace(self.problem, sensitivity=found)
            if self.request.has_budget:
                self._within_budget(measurer)
            else:
                self._within_error(measurer)
        measurer.timings.forget_failures()
        return self._conclude(measurer, self.float_final)

    def _build_baseline(self) -> Built:
        try:
            return self.bench.build(Plan.of(self.choices.graph, self.bench.target.float_type), "plain")
        except BuildError as error:
            if self.bench.target.float_type == "fp32":
                raise
            self.notes.append(f"The FP16 engine did not build, so float means FP32 here. {error}")
            return self.bench.build(Plan.of(self.choices.graph, "fp32"), "plain")

    def _sound_float(self, baseline: Built) -> tuple[Built, Quality]:
        """FP16; if its output is wrong, FP16 with FP32 islands; if that is too, FP32."""
        plan = self.choices.plan(FLOAT, baseline.plan.rest)
        built = baseline if plan == baseline.plan else self.bench.build(plan, "plain")
        quality = self.bench.examine(built)
        if quality.passed or plan.rest == "fp32":
            return built, quality
        if mended := self._with_islands(built, quality):
            return mended
        self.notes.append(f"{_wrong(quality)} and FP32 islands did not mend it, so float means FP32 here.")
        built = self.bench.build(self.choices.plan(FLOAT, "fp32"), "plain")
        return built, self.bench.examine(built)

    def _with_islands(self, wrong: Built, before: Quality) -> tuple[Built, Quality] | None:
        """The same plan with FP32 islands, if they mend its output."""
        try:
            built = self.bench.build(wrong.plan, wrong.effort, islands=True)
        except BuildError as error:
            self.notes.append(f"FP16 with FP32 islands did not build. {error}")
            return None
        quality = self.bench.examine(built)
        if not quality.passed:
            return None
        self.notes.append(f"{_wrong(before)}, so normalizations, softmax and reductions run in FP32.")
        return built, quality

    def _within_budget(self, measurer: Measurer) -> None:
        trials, cost = measurer.trials, self.problem.cost
        too_wrong: Final | None = None
        too_slow, unbuilt = math.inf, 0
        # Once a plan is too wrong, the last confirmation goes to the other side of the trade-off.
        while len(self.confirmed) < CONFIRMATIONS - bool(too_wrong):
            STRATEGIES[self.request.search](self.problem, trials)
            ceiling = cost(too_wrong.built.plan.int8) if too_wrong else math.inf
            ranked = trials.ranked(self.problem)
            left = [c for c in ranked if cost(c) < ceiling and trials.measured[c].relative < too_slow]
            if not left:
                break
            try:
                final = self._fit_and_confirm(measurer, left[0])
            except BuildError as error:
                unbuilt += 1
                if unbuilt == CONFIRMATIONS:
                    measurer.timings.forget_failures()
                    raise
                self.notes.append(
                    f"The plan with {len(left[0])} layers in INT8 did not build once fitted. {error}"
                )
                trials.fail(left[0], error)
                continue
            if final.met:
                return
            if final.load > 1:
                trials.missed(left[0], final.load)
                too_slow = trials.measured[left[0]].relative
            if not final.quality.passed:
                too_wrong = final
        if too_wrong:
            self._within_error(measurer, too_wrong)

    def _within_error(self, measurer: Measurer, too_wrong: Final | None = None) -> None:
        def error_of(int8: Choice) -> float:
            return measurer.simulated_error(int8, self.request.effort, self.bench.subject.inputs.split.select)

        limit = self.request.error_limit or math.inf
        while len(self.confirmed) < CONFIRMATIONS:
            refuted = too_wrong.built.plan.int8 if too_wrong else None
            if too_wrong and refuted:
                limit = min(limit, error_of(refuted) / too_wrong.quality.excess)
            int8 = fastest_within(self.problem, measurer.trials, error_of, limit, refuted)
            if int8 == FLOAT or any(final.built.plan.int8 == int8 for final in self.confirmed):
                return
            try:
                too_wrong = self._fit_and_confirm(measurer, int8)
            except BuildError as error:
                # With no builds left, the search may offer a plan that it has not built.
                self.notes.append(f"The fastest plan within the error did not build. {error}")
                return
            if too_wrong.quality.passed:
                return

    def _fit_and_confirm(self, measurer: Measurer, int8: Choice) -> Final:
        log.info(f"Fitting the plan with {len(int8)} layers in INT8, at {self.request.effort} effort.")
        built = measurer.build(int8, self.request.effort)
        return self._confirm(built, self.bench.examine(built))

    def _confirm(self, built: Built, quality: Quality) -> Final:
        """One timing, in a new process and never from the cache."""
        timing = target_ms = None
        if self.bench.info.can_run:
            other = None if self.baseline is built else self.baseline
            timing = self.bench.time(built, other, both_ways=True)
            target_ms = budget_ms(self.request, timing)
        self.confirmed.append(Final(built, quality, timing, target_ms))
        return self.confirmed[-1]

    def _conclude(self, measurer: Measurer, floating: Final) -> Final:
        """The engine that met its limits, or else the one that came closest."""
        if self.confirmed and self.confirmed[-1].met:
            return self.confirmed[-1]
        if not self.request.has_budget:
            return self._confirm(floating.built, floating.quality)
        measurer.timings.forget()
        if fitted := [final for final in self.confirmed if final.built.plan.int8]:
            return min(fitted, key=lambda final: (not final.quality.passed, final.load))
        fastest = measurer.trials.fastest
        if fastest == FLOAT:
            return self.confirmed[-1] if self.confirmed else floating
        built, timing = measurer.build(fastest, "plain"), measurer.records[fastest].timing
        return Final(built, self.bench.examine(built), timing, budget_ms(self.request, timing))


def _wrong(quality: Quality) -> str:
    return f"The FP16 engine's output was wrong (error {quality.accuracy.error:.3g})"
