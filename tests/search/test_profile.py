import math

import numpy as np
import pytest

from tests.search.scripted import Scripted
from trtq.search.greedy import greedy_search
from trtq.search.profile import profile_search


def chosen(device, budget, search=profile_search, max_builds=8):
    trials = device.trials(budget, max_builds)
    search(device.problem, trials)
    return trials.ranked(device.problem)[0]


def test_a_budget_that_float_meets_takes_one_build():
    device = Scripted()
    assert chosen(device, device.budget(-0.01)) == frozenset()
    assert len(device.built) == 1


@pytest.mark.parametrize("way", [0.25, 0.5, 0.75])
@pytest.mark.parametrize("seed", range(2))
def test_it_comes_within_a_tenth_of_the_best_of_all_256_plans(seed, way):
    device = Scripted(8, seed)
    budget = device.budget(way)
    best = min(device.error(int8) for int8 in device.every_plan() if device.ms(int8) <= 0.99 * budget)
    assert device.error(chosen(device, budget)) <= 1.1 * best


@pytest.mark.parametrize("fuse", [1, 4, 24], ids=["per layer", "fused", "collapsed"])
def test_eight_builds_do_better_than_greedy(fuse):
    ratios = []
    for seed, way in enumerate([0.25, 0.5, 0.75]):
        device = Scripted(24, seed, fuse=fuse)
        ours = chosen(device, device.budget(way))
        assert len(device.built) == len(set(device.built)) <= 8
        greedy = chosen(device, device.budget(way), greedy_search, math.inf)
        ratios.append(device.error(ours) / device.error(greedy))
    assert max(ratios) <= 1.05
    assert np.mean(ratios) < 1


def test_a_budget_that_all_int8_misses_is_met_by_leaving_the_slower_layers_float():
    device = Scripted(12, slower=[1, 6, 7])
    budget = device.budget(1.0) * 0.9
    int8 = chosen(device, budget)
    assert device.ms(int8) <= budget
    assert not int8 & {"layer6", "layer7"}


def test_groups_stay_whole():
    device = Scripted(12, group=3)
    chosen(device, device.budget(0.5))
    assert all(set(g) <= int8 or not set(g) & int8 for int8 in device.built for g in device.problem.groups)


@pytest.mark.parametrize("culprit", ["layer0", "layer5", "layer9"])
def test_a_failing_build_is_recorded_and_the_search_goes_round_it(culprit):
    device = Scripted(12, broken=[culprit])
    trials = device.trials(device.budget(0.4))
    profile_search(device.problem, trials)
    assert trials.failed[device.problem.everything] == "no kernel"
    assert device.ms(trials.ranked(device.problem)[0]) <= device.budget(0.4)


def test_max_builds_is_a_limit():
    device = Scripted(24)
    chosen(device, device.budget(0.5), max_builds=3)
    assert len(device.built) == 3


@pytest.mark.parametrize("disturbed", [1, 2, 3])
def test_one_disturbed_timing_costs_little_accuracy(disturbed):
    device = Scripted(12)
    budget = device.budget(0.5)
    quiet = chosen(device, budget)
    device.built.clear()
    device.bound = lambda int8: device.ms(int8) * (1.6 if len(device.built) == disturbed else 1)
    assert device.error(chosen(device, budget)) <= 1.25 * device.error(quiet)


def test_builds_are_not_left_over_when_the_fastest_plan_missed_by_noise():
    device = Scripted(24, slower=[2, 9, 15])
    fastest = frozenset(device.names) - {"layer2", "layer9", "layer15"}
    budget, noise = 1.08 * device.ms(fastest), {frozenset(): 0.85, fastest: 1.15}
    device.bound = lambda int8: device.ms(int8) * noise.get(int8, 1)
    assert device.ms(chosen(device, budget)) <= budget
    assert fastest in device.built


def test_the_choice_leaves_room_for_noise_and_drift(capfd):
    held = []
    for seed in range(20):
        device = Scripted(10, seed, noise=0.01, drift=0.04)
        budget = device.budget(0.5)
        int8 = chosen(device, budget)
        assert int8 != device.problem.everything
        held += [device.bound(int8) <= budget for _ in range(100)]
    assert np.mean(held) >= 0.95
    assert capfd.readouterr().out == ""
