import shutil

import pytest
import torch

from tests.fitting import all_int8, fitter_for, written
from trtq import cache
from trtq.recipe import learning, reconstruction
from trtq.recipe.settings import FitSettings
from trtq.recipe.simulator import Simulator

BARE = {"ranges": "max", "skip": ("equalize", "shift", "feedback", "bias")}


def first_task(fitter):
    fitted = fitter.fit(all_int8(fitter), "plain")
    tasks = reconstruction._tasks(fitted.placement, fitter.split, FitSettings(), lambda: fitted.recipe)
    return next(tasks), fitted.recipe


@pytest.mark.parametrize("unit", ["stage", "block", "layer"])
def test_reconstruction_lowers_the_error_on_unseen_samples(tmp_path, unit):
    fitter = fitter_for(tmp_path, "resnet", unit=unit, **BARE)
    fast, full = (fitter.fit(all_int8(fitter), effort) for effort in ("fast", "full"))
    assert {"learn-scales", "learn-rounding"} <= set(full.recipe.steps)
    assert fitter.error(full, fitter.split.check).error < 0.9 * fitter.error(fast, fitter.split.check).error


@torch.no_grad()
def test_the_loss_is_the_literal_one_over_real_tokens(tmp_path):
    fitter = fitter_for(tmp_path, "transformer")
    task, recipe = first_task(fitter)
    (name,) = task.unit.outputs
    exact, quantized = [], []
    for batch in fitter.split.fit.batches(1):
        real = torch.from_numpy(batch.feeds["mask"] > 0)
        exact.append(fitter.graph.executor.run(batch.feeds, [name])[name][real])
        quantized.append(Simulator(task.placement, recipe)(batch.feeds, [name])[name][real])
    exact, quantized = torch.cat(exact), torch.cat(quantized)
    literal = (quantized / exact.std() - exact / exact.std()).square().mean()

    simulator = task.simulator(recipe)
    losses = [task._distance(index, simulator(task.inputs[index], [name])) for index in range(task.fitted)]
    assert float(sum(losses) / len(losses)) == pytest.approx(float(literal), rel=0.02)


@torch.no_grad()
def test_learned_rounding_takes_the_code_below_or_above_each_weight(tmp_path):
    task, recipe = first_task(fitter_for(tmp_path, "transformer"))
    steps = {x.name: reconstruction.steps_with_feedback(task.placement, recipe, x, None) for x in task.layers}
    learned = learning.learn_rounding(task, recipe, steps)
    for name, each in steps.items():
        assert ((learned.weights[name].codes - each).abs() <= 1.001).all()
        assert (learned.weights[name].codes != each.round()).any()
        assert torch.equal(learned.weights[name].scale, recipe.weights[name].scale)


def test_soft_rounding_hardens_as_the_temperature_falls():
    floor, increments = torch.tensor([3.0, 3.0]), torch.tensor([-0.1, 0.1])
    warm, cold = (learning.soft_codes(floor, increments, learning.temperature(done)) for done in (0, 1))
    torch.testing.assert_close(warm, 3 + 1 / (1 + torch.exp(-increments / learning.temperature(0))))
    torch.testing.assert_close(cold, floor + (increments > 0), atol=1e-3, rtol=0)


def test_the_scales_gradient_is_the_straight_through_one():
    values = torch.randn(200, generator=torch.Generator().manual_seed(0)).mul(8).requires_grad_()
    growth, zero, weights = torch.zeros((), requires_grad=True), torch.zeros(()), torch.linspace(-1, 1, 200)
    step = 0.1 * growth.exp()
    clamped = (values / step).clamp(-128.5, 127.5)
    literal = (clamped + (clamped.round().clamp(-128, 127) - clamped).detach()) * step
    ours = learning._Rounded.apply(values, growth, step.detach(), zero - 128, zero + 127, zero)
    torch.testing.assert_close(*(torch.autograd.grad(y @ weights, (values, growth)) for y in (literal, ours)))


def test_spilling_and_resuming_give_the_same_file(tmp_path, monkeypatch):
    def file(**settings):
        fitter = fitter_for(tmp_path, "resnet", **settings)
        return written(fitter, fitter.fit(all_int8(fitter), "full"), tmp_path).path.read_bytes()

    expected = file()
    shutil.rmtree(cache.folder("recipes"))
    fit_unit, learned = reconstruction._fit_unit, []

    def interrupted(task, *arguments):
        learned.append(task.layers[0].name)
        if len(learned) == 3:
            raise KeyboardInterrupt
        return fit_unit(task, *arguments)

    monkeypatch.setattr(reconstruction, "_fit_unit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        file(memory=0)
    assert file(memory=0) == expected
    assert learned == ["Conv0", "Conv3", "Conv8", "Conv8", "Gemm18"]
