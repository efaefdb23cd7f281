"""Real engines from TensorRT-RTX's builder, which needs no GPU."""

from dataclasses import replace
from importlib.util import find_spec

import pytest

from tests import graphs
from tests.fitting import MODELS, all_int8, fitter_for, unseen, written
from trtq.devices import open_device
from trtq.export import writer
from trtq.graph.eligibility import why_float
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.recipe.settings import FitSettings
from trtq.runtime.values import BuildSettings

pytestmark = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="tensorrt-rtx is not installed")


def build(fitter, path):
    shapes = {x.name: ((1, *x.shape[1:]),) * 3 for x in fitter.graph.user_model.inputs if x.shape[0] != 1}
    with open_device(None) as device:
        return device.build(path, BuildSettings("tensorrt-rtx", shapes, strongly_typed=True, arch="sm89"))


@pytest.mark.parametrize("model", MODELS)
def test_planned_int8_is_built_as_int8_and_fitting_adds_no_kernel(tmp_path, model):
    fitter = fitter_for(tmp_path, model, target="rtx")
    graph = fitter.graph
    plan = Plan.of(graph, "fp16", (x.name for x in graph.layers if not why_float(graph, x, fitter.target)))
    assert sum(graph.layer[name].macs for name in plan.int8) > 0.8 * sum(x.macs for x in graph.layers)
    engine = build(fitter, written(fitter, fitter.fit(plan, "fast"), tmp_path).path)
    assert {engine.precision_of(name) for name in plan.int8} == {"int8"}
    assert sum(layer.fused_attention for layer in engine.layers) == (2 if model == "transformer" else 0)

    fitter.settings = FitSettings(ranges="max", skip=("equalize", "shift"))
    bare = build(fitter, written(fitter, fitter.fit(plan, "plain"), tmp_path).path)
    assert len(engine.layers) <= len(bare.layers)


@pytest.mark.parametrize(("version", "opset"), [("8.5", 16), ("8.6", 17), ("10.3", 17)])
def test_exports_for_jetsons_match_the_original_and_build(tmp_path, version, opset):
    model, feeds = graphs.transformer(), unseen("transformer")
    model.opset_import[0].version = 20
    fitter = fitter_for(tmp_path, model, graphs.sentences())
    fitter.target = Target.named(f"tensorrt-{version}")
    (exact,) = graphs.run(model, feeds)
    for plan, least in (
        (replace(all_int8(fitter), layers=Plan.of(fitter.graph, "fp16").layers), 90),
        (all_int8(fitter, "fp16"), 25),
    ):
        fitted = fitter.fit(plan, "plain")
        assert fitter.export(fitted).model.opset_imports[""] == opset
        path = written(fitter, fitted, tmp_path).path
        assert graphs.decibels(exact, graphs.run(path, feeds)[0]) > least
    assert {build(fitter, path).precision_of(name) for name in list(fitter.graph.layer)[:1]} == {"int8"}


def test_q_k_and_v_as_one_product_give_the_same_outputs_in_fewer_kernels(tmp_path, monkeypatch):
    fitter, feeds = fitter_for(tmp_path, "transformer", target="rtx"), unseen("transformer")
    fitted = fitter.fit(all_int8(fitter, "fp16"), "plain")
    packed = written(fitter, fitted, tmp_path).path
    monkeypatch.setattr(writer, "pack_products", lambda model, layers: None)
    apart = written(fitter, fitted, tmp_path).path
    assert graphs.decibels(graphs.run(apart, feeds)[0], graphs.run(packed, feeds)[0]) > 55
    assert len(build(fitter, packed).layers) < len(build(fitter, apart).layers)


def test_products_too_many_for_one_name_still_build_as_int8(tmp_path):
    net = graphs.Net()
    memory = net.op("Relu", net.input("memory", ["batch", 16, 32]))
    parts = [net.op("Tanh", net.linear(memory, 32, 32)) for _ in range(24)]
    for node in net.nodes:
        node.name = f"/{'decoder/' * 25}{node.name}"
    samples = {"memory": net.random.normal(size=(16, 16, 32)).astype("float32")}
    fitter = fitter_for(tmp_path, net.model(net.op("Concat", *parts, axis=-1)), samples, target="rtx")
    plan = all_int8(fitter, "fp16")
    engine = build(fitter, written(fitter, fitter.fit(plan, "plain"), tmp_path).path)
    assert [engine.precision_of(name) for name in plan.int8] == ["int8"] * 24
