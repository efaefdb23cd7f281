from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests import graphs
from tests.fitting import all_int8, fitter_for
from trtq.graph.plan import Plan
from trtq.recipe.simulator import Simulator
from trtq.runtime.values import Accuracy, Detections
from trtq.search.problem import Problem
from trtq.search.sensitivity import sensitivities
from trtq.search.untimed import plans_within


def test_estimates_follow_each_layers_measured_effect_on_the_output(tmp_path):
    fitter = fitter_for(tmp_path, graphs.transformer(), graphs.sentences(160), target="cpu")
    estimates = sensitivities(fitter, fitter.graph.layer)
    for name in list(estimates)[3:6]:
        fitted = fitter.fit(Plan.of(fitter.graph, "fp32", [name]), "fast")
        assert 1 / 2 < fitter.error(fitted, fitter.split.check).error ** 2 / estimates[name] < 2


@torch.no_grad()
@pytest.mark.parametrize("measure", ["mse", "rmse", "mae", "cosine"])
def test_feature_map_measures_equal_their_definitions(tmp_path, measure):
    fitter = fitter_for(tmp_path, "resnet", target="cpu")
    layer, fitted = fitter.graph.layers[-1], fitter.fit(all_int8(fitter), "plain")
    (batch,) = fitter.split.fit.batches(100)
    tensors = fitter.graph.executor.run(batch.feeds, [layer.data, layer.output])
    rounded = Simulator(fitted.placement, fitted.recipe)({layer.data: tensors[layer.data]})[layer.output]
    a, b = (x.double().cpu().numpy().ravel() for x in (tensors[layer.output], rounded))
    error = {
        "mse": np.mean((a - b) ** 2),
        "rmse": np.sqrt(np.mean((a - b) ** 2)),
        "mae": np.mean(np.abs(a - b)),
        "cosine": 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    }[measure]
    found = sensitivities(fitter, fitter.graph.layer, measure)
    assert found[layer.name] == pytest.approx(error / np.abs(a).mean(), rel=0.02)


def ladder(costs):
    layers = tuple(SimpleNamespace(name=name, macs=1) for name in costs)
    return Problem(layers, tuple((name,) for name in costs), sensitivity=costs)


def test_only_as_many_sensitive_layers_stay_float_as_the_limit_needs():
    problem = ladder({"a": 0.001, "b": 0.5, "c": 0.002, "d": 0.004})
    plans = list(plans_within(problem, lambda int8: Accuracy(problem.cost(int8) ** 0.5), 0.2))
    assert plans[0] == {"a", "c", "d"}
    assert all(safer < plan for plan, safer in pairwise(plans))
    assert not plans[-1]


def test_lost_detections_count_even_within_the_error_limit():
    problem = ladder({"a": 1.0, "b": 100.0})

    def trial(int8):
        return Accuracy(0.01, detections=Detections(100, 90 if "b" in int8 else 99, 0))

    assert next(plans_within(problem, trial, 0.2)) == {"a"}
