from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import graphs
from tests.fitting import all_int8, fitter_for, unseen, written
from trtq.graph.padding import Padding
from trtq.graph.plan import Plan
from trtq.recipe import fast, feedback, survey
from trtq.recipe.bias import correct_biases
from trtq.recipe.moments import MomentCollector
from trtq.recipe.passes import count
from trtq_calibrators import METHODS, Histogram, threshold

ALL_STEPS = ("equalize", "shift", "feedback", "bias")


def quality(folder, model, effort="fast", **settings):
    fitter, feeds = fitter_for(folder, model, **settings), unseen(model)
    path = written(fitter, fitter.fit(all_int8(fitter), effort), folder).path
    return graphs.decibels(graphs.run(fitter.graph.path, feeds)[0], graphs.run(path, feeds)[0])


@pytest.mark.parametrize("model", ["resnet", "mobile", "transformer"])
def test_the_steps_halve_the_noise_power_of_max_ranges(tmp_path, model):
    assert quality(tmp_path, model) > quality(tmp_path, model, ranges="max", skip=ALL_STEPS) + 3


@pytest.mark.parametrize("method", METHODS)
def test_a_named_range_method_is_used(tmp_path, method):
    fitter = fitter_for(tmp_path, "resnet", ranges=method)
    fitted = fitter.fit(all_int8(fitter), "fast")
    assert f"{method} ranges" in fitted.recipe.steps
    assert fitter.error(fitted, fitter.split.check).error < 0.1


def test_max_ranges_end_at_the_largest_value(tmp_path):
    fitter = fitter_for(tmp_path, "resnet", ranges="max", skip=ALL_STEPS)
    peak = max(np.abs(batch.feeds["image"]).max() for batch in fitter.split.fit.batches(8))
    assert float(fitter.fit(all_int8(fitter), "fast").recipe.grids["image"].scale) == pytest.approx(
        peak / 127
    )


def test_a_step_that_harms_the_output_is_dropped(tmp_path, monkeypatch):
    def harmful(placement, recipe, samples):
        return replace(recipe, biases={x.name: torch.ones(x.outputs) for x in placement.layers})

    monkeypatch.setattr(fast, "correct_biases", harmful)
    fitter = fitter_for(tmp_path, "resnet")
    recipe = fitter.fit(all_int8(fitter), "fast").recipe
    assert "bias" not in recipe.steps
    assert not recipe.biases


def test_bias_correction_ignores_values_that_a_relu_drops(tmp_path):
    net, random = graphs.Net(), np.random.default_rng(0)
    x = net.input("x", ["batch", 1, 16, 16])
    model = net.model(net.op("Relu", net.op("Conv", x, net.constant([[[[1]]]]), net.constant([0]))))
    values = random.uniform(-1, 1, (48, 1, 16, 16)).astype(np.float32)
    fitter = fitter_for(tmp_path, model, {"x": np.where(values < 0, 50 * values, values)}, skip=ALL_STEPS)
    fitted = fitter.fit(all_int8(fitter), "plain")
    # A grid that ends at 1 clips the negative values alone, which the ReLU hides.
    grids = {"x": replace(fitted.recipe.grids["x"], scale=torch.tensor(1 / 127))}
    corrected = correct_biases(fitted.placement, replace(fitted.recipe, grids=grids), fitter.split.fit)
    (bias,) = corrected.biases.values()
    assert abs(float(bias)) < 0.001


def test_a_second_plan_makes_no_pass_over_all_samples_and_gets_what_it_would_alone(tmp_path, monkeypatch):
    def scales_and_codes(fitter):
        recipe = fitter.fit(Plan.of(fitter.graph, "fp32", list(fitter.graph.layer)[2:5]), "fast").recipe
        return [x.scale for x in recipe.grids.values()], [x.codes for x in recipe.weights.values()]

    alone = scales_and_codes(fitter_for(tmp_path, "resnet"))
    monkeypatch.setenv("TRTQ_CACHE", str(tmp_path / "other cache"))
    first = fitter_for(tmp_path, "resnet")
    first.fit(Plan.of(first.graph, "fp32", list(first.graph.layer)[:3]), "fast")
    monkeypatch.setattr(survey, "watch", None)
    torch.testing.assert_close(scales_and_codes(fitter_for(tmp_path, "resnet")), alone, rtol=0, atol=0)
    torch.testing.assert_close(scales_and_codes(first), alone, rtol=0, atol=0)


def test_padding_tokens_count_in_no_statistic(tmp_path):
    def extremes(padding_embedding):
        model, samples = graphs.transformer(), graphs.sentences()
        table = next(tensor for tensor in model.graph.initializer if list(tensor.dims) == [100, 64])
        rows = np.frombuffer(table.raw_data, np.float32).reshape(100, 64).copy()
        rows[0] = padding_embedding
        table.raw_data = rows.tobytes()
        fitter = fitter_for(tmp_path, model, samples)
        return torch.cat([found.highs for found in fitter.statistics(fitter.graph).extremes.values()], 1)

    torch.testing.assert_close(extremes(np.eye(64)[0]), extremes(-np.eye(64)[5]))


def test_no_fitting_reads_the_check_samples(tmp_path):
    fitter = fitter_for(tmp_path, "resnet")
    fitter.split = replace(fitter.split, check=None, calibration=None)
    assert fitter.fit(all_int8(fitter, "fp16"), "full").recipe.weights.keys() == fitter.graph.layer.keys()


def test_binning_in_torch_equals_binning_in_numpy():
    values = torch.randn(4, 8, 50, 50, generator=torch.Generator().manual_seed(0))
    ours, theirs = Histogram(), Histogram()
    count(ours, values.contiguous(memory_format=torch.channels_last), None, "auto")
    theirs.add(values.numpy())
    np.testing.assert_array_equal(ours.counts(), theirs.counts())


@pytest.mark.parametrize("method", METHODS)
def test_a_large_tensor_gets_the_range_that_counting_every_value_gives(method):
    random = torch.Generator().manual_seed(0)
    values = torch.randn(2_000_003, generator=random) * torch.randn(2_000_003, generator=random).exp() ** 0.3
    values[123_456] = -40
    ours, theirs = Histogram(), Histogram()
    count(ours, values, None, method)
    theirs.add(values.numpy())
    assert ours.counts().sum() == len(values)
    np.testing.assert_array_equal(ours.counts()[1024:], theirs.counts()[1024:])
    assert threshold(ours, method) == pytest.approx(
        threshold(theirs, method), rel=0 if method == "kl" else 0.01
    )


def test_patches_are_those_that_the_convolution_reads(tmp_path):
    graph = fitter_for(tmp_path, "resnet").graph
    layer, data = graph.layers[3], torch.randn(2, 32, 8, 8, generator=torch.Generator().manual_seed(0))
    collector = MomentCollector(graph, [layer], samples=2, seed=0)
    collector.add(layer.data, data.to(graph.executor.device), Padding(2, 2))
    moments = collector.finish()[layer.name]
    patches = torch.nn.functional.unfold(data, 3, padding=1, stride=2).mT.flatten(0, 1)
    torch.testing.assert_close(moments.products[0].cpu(), patches.T @ patches / len(patches))


def test_error_feedback_equals_the_literal_update_by_the_inverse_hessian():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(400, 20)) @ random.normal(size=(20, 90)) + random.normal(size=(400, 90))
    hessian, weights = inputs.T @ inputs, random.uniform(-50, 50, (90, 6))
    expected, remaining = weights.copy(), np.linalg.inv(hessian)
    for column in range(90):
        error = expected[column] - np.rint(expected[column])
        expected[column:] -= np.outer(remaining[column:, column] / remaining[column, column], error)
        remaining = remaining - np.outer(remaining[:, column], remaining[column]) / remaining[column, column]

    upper = torch.linalg.cholesky(torch.tensor(hessian).flip(0, 1)).flip(0, 1)
    moved = feedback._sweep(torch.tensor(weights)[None], (upper / upper.diagonal())[None], 127)
    np.testing.assert_array_equal(moved[0].round(), np.rint(expected))
