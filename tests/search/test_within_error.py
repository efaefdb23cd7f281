import math

import pytest

from tests.search.scripted import Scripted
from trtq.search.within_error import fastest_within


def search(device, limit, error_of, max_builds=8):
    trials = device.trials(math.pi, max_builds)
    trials.measure(frozenset())
    trials.measure(device.problem.everything)
    return fastest_within(device.problem, trials, error_of, limit)


@pytest.mark.parametrize("max_builds", [2, 8])
@pytest.mark.parametrize("seed", range(3))
def test_it_is_nearly_the_fastest_plan_within_the_error(seed, max_builds):
    device = Scripted(8, seed)

    def fitted_error(int8):
        return device.error(int8) / 3  # fitting does better than the sensitivities say

    limit = fitted_error(device.problem.everything) / 2
    int8 = search(device, limit, fitted_error, max_builds)
    best = min(device.ms(plan) for plan in device.every_plan() if fitted_error(plan) <= 0.9 * limit)
    assert fitted_error(int8) <= limit
    assert device.ms(int8) <= 1.05 * best
    assert len(device.built) <= max_builds


def test_a_loose_limit_still_leaves_slower_layers_float():
    device = Scripted(8, slower=[3])
    assert search(device, 1.0, device.error) == device.problem.everything - {"layer3"}


def test_a_sensitive_layer_that_buys_almost_no_time_stays_float():
    device = Scripted(8)
    device.int8_ms[0] = device.float_ms[0] - 0.01 * device.ms(device.names)
    device.border_ms[0] = 0
    device.problem.sensitivity["layer0"] = device.problem.cost(device.names)
    assert search(device, 1.0, device.error) == device.problem.everything - {"layer0"}


def test_float_is_the_answer_when_no_layer_fits():
    assert search(Scripted(), 0.1, lambda int8: math.inf) == frozenset()


def test_a_limit_of_zero_gives_float():
    device = Scripted()
    assert search(device, 0, device.error) == frozenset()
