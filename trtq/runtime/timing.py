"""Timing an engine: warm up until it settles, fix the number of runs, and keep every one of them."""

from __future__ import annotations

import gc
import itertools
import math
import statistics
import time
from dataclasses import replace
from typing import Sequence

from trtq.runtime.backend import Feeds, Lap, Runner
from trtq.runtime.percentiles import least_runs, percentile_of, upper_bound
from trtq.runtime.state import StateWatch, read_state
from trtq.runtime.values import BuiltLayer, LayerTime, Timing, TimingSettings

CAMERA_RATE = 30.0

# The least and the most warm-up, in seconds. Unpinned GPU clocks ramp over seconds.
_STEADY_WARM_UP, _RAMPING_WARM_UP = (0.2, 1.5), (2.0, 10.0)
_WINDOW_S, _WINDOW_RUNS = 0.1, 3
_SETTLED = 0.03  # change in the median from one window to the next

_USUAL_S, _PATIENT_S, _MOST_RUNS = 1.5, 5.0, 10_000
_TURNS, _TURN_LENGTH = (4, 32), 5  # in handovers
# The engine that ran last leaves caches cold, and may leave threads spinning or clocks changed.
_QUICK_HANDOVER_S, _SLOW_HANDOVER_S = 0.01, 0.1
_PROFILE_S, _PROFILE_RUNS = 0.5, (5, 30)


class _Loop:
    """Runs one engine on the batches in turn, at a set pace or back to back."""

    def __init__(self, runner: Runner, batches: Sequence[Feeds], rate: float | None) -> None:
        self._runner, self._batches = runner, itertools.cycle(batches)
        self._period, self._due = 1 / rate if rate else 0.0, 0.0

    def run(self, runs: int, seconds: float = 0) -> list[Lap]:
        """Go on until both the runs and the seconds have passed."""
        laps: list[Lap] = []
        end = time.perf_counter() + seconds
        while len(laps) < runs or time.perf_counter() < end:
            now = time.perf_counter()
            if now < self._due:
                time.sleep(self._due - now)
            self._due = max(self._due, now) + self._period
            laps.append(self._runner.time(next(self._batches)))
        return laps

    def warm_up(self, least_s: float, most_s: float) -> float:
        """Return the seconds from one run to the next."""
        self.run(1)
        started, previous = time.perf_counter(), math.inf
        while True:
            window_start = time.perf_counter()
            laps = self.run(_WINDOW_RUNS, max(_WINDOW_S, least_s / 4))
            median, now = statistics.median(lap.total_ms for lap in laps), time.perf_counter()
            settled = abs(median - previous) <= _SETTLED * median
            if now - started >= (least_s if settled else most_s):
                return (now - window_start) / len(laps)
            previous = median


def measure(
    runners: Sequence[Runner], batches: Sequence[Feeds], settings: TimingSettings, on_gpu: bool
) -> Timing:
    """Time the first runner. A second is the baseline, and they take turns."""
    ramping = on_gpu and not read_state().clocks_pinned
    warm_up = _RAMPING_WARM_UP if ramping else _STEADY_WARM_UP
    gc.disable()
    try:
        timing = _measure(runners, batches, settings, warm_up)
        if ramping and settings.both_ways:
            other = replace(settings, rate=None if settings.rate else CAMERA_RATE, runs=None, duration=None)
            timing = replace(timing, other_way=_measure(runners[:1], batches, other, warm_up))
    finally:
        gc.enable()
    return timing


def _measure(
    runners: Sequence[Runner],
    batches: Sequence[Feeds],
    settings: TimingSettings,
    warm_up: tuple[float, float],
) -> Timing:
    least = least_runs(settings.percentile)
    loops = [_Loop(runner, batches, settings.rate) for runner in runners]
    period = max(loop.warm_up(*warm_up) for loop in loops)
    runs = max(least, settings.runs or (0 if settings.duration else _worthwhile_runs(least, period)))
    lingering = warm_up == _RAMPING_WARM_UP or any(runner.spins for runner in runners)
    handover = _SLOW_HANDOVER_S if lingering else _QUICK_HANDOVER_S
    turns = _turns(runs * period, max(handover, period)) if len(loops) > 1 else 1
    seconds = (settings.duration or 0) / len(loops)
    laps: list[list[Lap]] = [[] for _ in loops]
    with StateWatch() as watch:
        for turn, (loop, kept) in itertools.product(range(turns), list(zip(loops, laps))):
            if turns > 1:
                loop.run(1, handover)
            kept += loop.run((runs + turn) // turns, seconds / turns)
    timing, *baseline = (_summarize(each, settings) for each in laps)
    state = watch.summary(None if baseline else len(laps[0]))
    return replace(timing, baseline=baseline[0] if baseline else None, state=state)


def _worthwhile_runs(least: int, period: float) -> int:
    # With the least, one stray run sets the bound. Four times as many ride out several.
    return min(max(round(_USUAL_S / period), min(4 * least, round(_PATIENT_S / period))), _MOST_RUNS)


def _turns(seconds: float, handover: float) -> int:
    """The shorter the turns, the more alike is the drift that both engines meet."""
    fewest, most = _TURNS
    return min(max(round(seconds / handover / _TURN_LENGTH), fewest), most)


def _summarize(laps: Sequence[Lap], settings: TimingSettings) -> Timing:
    samples = tuple(lap.total_ms if settings.copies else lap.compute_ms for lap in laps)
    ordered = sorted(samples)
    return Timing(
        samples_ms=samples,
        latency_ms={f"p{percent}": percentile_of(ordered, percent) for percent in (50, 90, 95, 99)},
        value_ms=percentile_of(ordered, settings.percentile),
        bound_ms=upper_bound(ordered, settings.percentile),
        compute_ms=percentile_of(sorted(lap.compute_ms for lap in laps), 50),
        rate=settings.rate,
    )


def profile(
    runner: Runner, batches: Sequence[Feeds], layers: Sequence[BuiltLayer], run_ms: float
) -> tuple[LayerTime, ...]:
    """Each layer's median time. Profiling slows a run, so these add up to more than its latency."""
    fewest, most = _PROFILE_RUNS
    runs = min(max(round(_PROFILE_S * 1000 / run_ms), fewest), most)
    nodes = {layer.name: layer.nodes for layer in layers}
    times = runner.profile(list(itertools.islice(itertools.cycle(batches), runs)))
    return tuple(LayerTime(name, nodes.get(name, ()), statistics.median(ms)) for name, ms in times.items())
