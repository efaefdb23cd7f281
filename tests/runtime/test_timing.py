"""Timing, with scripted runners on a clock of their own."""

import itertools
import json
import math

import numpy as np
import pytest

from trtq.runtime import contention, timing
from trtq.runtime.backend import Lap
from trtq.runtime.errors import InputError
from trtq.runtime.percentiles import least_runs, percentile_of, upper_bound
from trtq.runtime.state import State
from trtq.runtime.values import Timing, TimingSettings


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Scripted:
    spins = False

    def __init__(self, clock, ms):
        self.clock, self.ms, self.starts = clock, ms, []

    def time(self, feeds):
        self.starts.append(self.clock.now)
        ms = self.ms(self.clock.now)
        self.clock.sleep(ms / 1000)
        return Lap(ms, ms - 1)


@pytest.fixture
def runner(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "time", clock)
    return lambda ms: Scripted(clock, ms if callable(ms) else lambda now: ms)


def measure(*runners, on_gpu=False, **settings):
    return timing.measure(runners, [{}], TimingSettings(**settings), on_gpu)


def test_the_runs_that_a_bound_needs():
    assert (least_runs(95), least_runs(99)) == (59, 299)
    assert (upper_bound(range(58), 95), upper_bound(range(59), 95)) == (math.inf, 58)
    with pytest.raises(InputError, match="percentile"):
        least_runs(100)


@pytest.mark.parametrize(("percent", "runs"), [(50, 30), (95, 59), (95, 240), (99, 1000)])
def test_the_bound_holds_95_times_in_100(percent, runs):
    trials = np.sort(np.random.default_rng(0).uniform(0, 100, (4000, runs)))
    held = np.mean(trials[:, upper_bound(range(runs), percent)] >= percent)
    assert 0.94 <= held <= 0.985


def test_percentiles_are_trtexecs():
    assert [percentile_of(range(100), percent) for percent in (50, 90, 99)] == [49, 89, 98]


def test_warm_up_outlasts_ramping_clocks(runner):
    result = measure(runner(lambda now: max(10, 40 - 7 * now)), on_gpu=True)
    assert result.bound_ms == 10


def test_slow_runs_are_kept_and_never_add_runs(runner):
    steady = measure(runner(10), runs=100)
    counter = itertools.count()
    stuttering = measure(runner(lambda now: 50 if next(counter) % 10 == 9 else 10), runs=100)
    assert len(steady.samples_ms) == len(stuttering.samples_ms) == 100
    assert (stuttering.latency_ms["p50"], stuttering.value_ms) == (10, 50)


@pytest.mark.parametrize("settings", [{"runs": 5}, {"duration": 0.1}, {}])
def test_never_fewer_runs_than_the_bound_needs(runner, settings):
    assert len(measure(runner(500), percentile=99, **settings).samples_ms) == 299


def test_pacing_a_soak_without_copies(runner):
    paced = runner(5)
    result = measure(paced, rate=20, duration=60, copies=False)
    assert np.diff(paced.starts) == pytest.approx(0.05)
    assert len(result.samples_ms) == pytest.approx(1200, abs=2)
    assert result.value_ms == 4


def test_a_baseline_takes_turns_so_that_drift_meets_both(runner):
    result = measure(runner(lambda now: 10 + now / 5), runner(lambda now: 10 + now / 5), runs=201)
    assert len(result.samples_ms) == len(result.baseline.samples_ms) == 201
    assert max(result.samples_ms) > result.baseline.latency_ms["p50"]
    assert Timing.from_dict(json.loads(json.dumps(result.to_dict()))) == result


@pytest.mark.parametrize(("spins", "both_slowed"), [(False, True), (True, False)])
def test_a_short_disturbance_meets_both_unless_threads_spin(runner, spins, both_slowed):
    pair = [runner(lambda now: 12 if 0.7 < now < 1.1 else 10) for _ in range(2)]
    pair[0].spins = spins
    result = measure(*pair)
    assert (result.value_ms == result.baseline.value_ms) == both_slowed


def test_unpinned_clocks_are_timed_both_ways(runner):
    assert measure(runner(5), on_gpu=True, both_ways=True).other_way.rate == 30
    assert measure(runner(5), on_gpu=True, both_ways=True, rate=10).other_way.rate is None
    assert measure(runner(5), both_ways=True).other_way is None


@pytest.mark.parametrize(
    ("on_gpu", "load", "waited", "warned"),
    [(True, 90, 0, "GPU"), (True, 3, 9, ""), (False, 90, 0, ""), (False, 0, 9, "CPU")],
)
def test_a_busy_device_is_noticed(on_gpu, load, waited, warned, monkeypatch, tmp_path, caplog):
    counts = tmp_path / "schedstat"
    counts.write_text("5 0 1")
    monkeypatch.setattr(contention, "_SCHEDULER_COUNTS", counts)
    monkeypatch.setattr(contention, "read_state", lambda: State(gpu_load_percent=load))
    with contention.warning_if_busy(on_gpu):
        counts.write_text(f"5 {waited * 10**9} 1")
    assert f"using the {warned}" in caplog.text if warned else not caplog.text
