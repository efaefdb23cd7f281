"""The three-way rule for parameters, against a literal version of it."""

import math

import numpy as np
import onnx_ir as ir
import pytest

from tests.graphs import Net
from trtq.graph.editing import array_of
from trtq.recipe.fp16 import Fp16Settings, measure_ranges, scale_from_ranges
from trtq.recipe.fp16.bounds import parameter_exponent
from trtq.runtime.errors import InputError

SETTINGS = [Fp16Settings(), Fp16Settings(1.5, 0.9), Fp16Settings(16, 0.01)]


def literal_factor(values, settings):
    lo, hi = 2.0**-14 * settings.low_headroom, 65504 * settings.high_headroom
    magnitudes = [abs(float(value)) for value in np.ravel(values) if value != 0]
    a, b = min(magnitudes), max(magnitudes)
    if b < lo:
        return max(a / lo, b / hi)
    if b > hi:
        return b / hi
    return 1


@pytest.mark.parametrize(
    ("least", "peak", "exponent"),
    [
        pytest.param(2.0**-30, 2.0**-20, -18, id="both below"),
        pytest.param(2.0**-80, 2.0**-20, -33, id="both below, too wide to lift whole"),
        pytest.param(2.0**-30, 1.0, 0, id="below to inside"),
        pytest.param(2.0**-30, 2.0**20, 7, id="below to above"),
        pytest.param(0.01, 100.0, 0, id="both inside"),
        pytest.param(1.0, 2.0**20, 7, id="inside to above"),
        pytest.param(2.0**18, 2.0**30, 17, id="both above"),
    ],
)
def test_every_way_a_range_can_lie(least, peak, exponent):
    assert parameter_exponent(least, peak, Fp16Settings()) == exponent


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_exponent_is_the_literal_factor_rounded_safely(settings):
    for least, peak in np.sort(10 ** np.random.default_rng(0).uniform(-30, 10, (500, 2))):
        exponent = parameter_exponent(least, peak, settings)
        assert abs(exponent - math.log2(literal_factor([least, 0, -peak], settings))) < 1
        assert peak / 2.0**exponent <= settings.high


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("size", [1e-7, 1e-5, 1.0, 1e5, 1e7])
def test_a_layer_is_scaled_by_the_literal_factor_and_the_next_undoes_it(settings, size):
    net = Net()
    weights = (net.random.uniform(0.5, 1, (8, 8)) * net.random.choice([-size, size], (8, 8))).astype(
        np.float32
    )
    y = net.op("Relu", net.op("MatMul", net.input("x", [4, 8]), net.constant(weights)))
    undo = net.constant(net.random.uniform(0.5, 1, (8, 8)) * np.clip(1 / size, 2e-3, 1e4))
    model = ir.from_proto(net.model(net.op("MatMul", y, undo)))
    feeds = {"x": net.random.normal(size=(4, 8)).astype(np.float32) * np.float32(8 if size < 1 else 0.001)}
    scaling = scale_from_ranges(model, measure_ranges(model, [feeds]), settings)
    factors = weights / array_of(model.graph[0].inputs[1])
    assert np.ptp(factors) == 0
    assert abs(math.log2(factors[0, 0] / literal_factor(weights, settings))) < 1
    assert (len(model.graph), scaling.keep_fp32) == (3, {})


@pytest.mark.parametrize("factors", [(0.5, 0.25), (4, 2), (4, 0), (math.nan, 0.5)])
def test_headroom_must_narrow_the_range(factors):
    with pytest.raises(InputError, match="headroom"):
        Fp16Settings(*factors)
