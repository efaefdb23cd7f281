import random
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch

from tests import graphs
from tests.fitting import MODELS, TARGETS, all_int8, fitter_for, unseen, written
from trtq import InputError
from trtq.export.rules import check_rules
from trtq.graph.plan import Plan
from trtq.recipe.simulator import Simulator


def simulated(fitted, feeds):
    with torch.no_grad():
        return next(iter(Simulator(fitted.placement, fitted.recipe)(feeds).values())).cpu().numpy()


@pytest.mark.parametrize("target", ["qdq", "cpu"])
@pytest.mark.parametrize("model", MODELS)
def test_the_file_computes_what_is_simulated(tmp_path, model, target):
    fitter, feeds = fitter_for(tmp_path, model, target=target), unseen(model)
    (exact,) = graphs.run(fitter.graph.path, feeds)
    names = [layer.name for layer in fitter.graph.layers if target == "qdq" or layer.kind != "deconv"]
    mixes = [random.Random(seed).sample(names, len(names) // 2) for seed in range(3)]
    for int8, effort in [(names, "fast"), *((mix, "plain") for mix in mixes)]:
        fitted = fitter.fit(Plan.of(fitter.graph, "fp32", int8), effort)
        path = written(fitter, fitted, tmp_path).path
        onnx.checker.check_model(path, full_check=True)
        (actual,) = graphs.run(path, feeds)
        # A value on the edge between two codes may round either way, and later layers pass that on.
        assert graphs.decibels(simulated(fitted, feeds), actual) > min(graphs.decibels(exact, actual) + 6, 60)
        assert graphs.decibels(exact, actual) > 22


@pytest.mark.parametrize("model", MODELS)
def test_a_fitted_file_has_no_operator_that_the_timed_one_lacks(tmp_path, model):
    fitter = fitter_for(tmp_path, model)
    plain, fast = (
        Counter(node.op_type for node in fitter.export(fitter.fit(all_int8(fitter), effort)).model.graph)
        for effort in ("plain", "fast")
    )
    # A ReLU comes back if the shift is dropped, and is fused with its convolution.
    assert set(fast - plain) <= {"Relu"}


@pytest.mark.parametrize(
    ("model", "kernel"), [("resnet", "QLinearConv"), ("transformer", "MatMulIntegerToFloat")]
)
def test_onnx_runtime_runs_every_int8_layer_on_an_integer_kernel(tmp_path, model, kernel):
    fitter = fitter_for(tmp_path, model, target="cpu")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(
        written(fitter, fitter.fit(all_int8(fitter), "plain"), tmp_path).path, options
    )
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node)
    assert kernels[kernel] + kernels["QGemm"] == len(fitter.graph.layers)


def test_an_fp16_file_keeps_the_names_and_types_of_its_inputs_and_outputs(tmp_path):
    fitter = fitter_for(tmp_path, "transformer", target="rtx")
    before = onnx.load(fitter.graph.path).graph
    after = onnx.load(written(fitter, fitter.fit(all_int8(fitter, "fp16"), "plain"), tmp_path).path).graph
    ends = [[(x.name, x.type.tensor_type.elem_type) for x in (*g.input, *g.output)] for g in (before, after)]
    assert ends[0] == ends[1]
    assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in after.initializer}


@pytest.mark.parametrize("effort", ["plain", "full"])
def test_a_calibrators_weight_scales_are_the_fitted_ones(tmp_path, effort):
    fitter = fitter_for(tmp_path, "resnet", target="implicit")
    fitted = fitter.fit(all_int8(fitter, "fp16"), effort)
    exported = fitter.export(fitted)
    nodes = {node.name: node for node in exported.model.graph}
    assert "QuantizeLinear" not in {node.op_type for node in nodes.values()}
    for name, weights in fitted.recipe.weights.items():
        stored = nodes[name].inputs[1].const_value.numpy().reshape(len(weights.scale), -1)
        derived = np.abs(stored).max(axis=1) / 127
        np.testing.assert_allclose(derived, weights.scale, rtol=1e-5)
        np.testing.assert_array_equal(np.rint(stored / derived[:, None]), weights.codes.reshape(stored.shape))
        assert exported.settings["precisions"][name] == "int8"
    assert {value.name for node in nodes.values() for value in node.outputs} <= exported.settings[
        "ranges"
    ].keys()


def test_weak_typing_gets_an_fp32_graph_and_flags(tmp_path):
    fitter = fitter_for(tmp_path, "resnet")
    layers = {**Plan.of(fitter.graph, "fp16", ["Conv3"]).layers, "Conv0": "fp32"}
    exported = fitter.export(fitter.fit(Plan(fitter.graph.source, layers, "fp16"), "plain"))
    assert exported.settings == {"fp16": True, "int8": True, "precisions": {"Conv0": "fp32"}}
    assert ir.DataType.FLOAT16 not in {value.dtype for value in exported.model.graph.initializers.values()}


def quantized_product(scale=(0.1,) * 4, zero=None, activation_scale=0.1, **axis):
    net = graphs.Net()

    def pair(x, scale, zero=None, **axis):
        constants = net.constant(scale), net.constant(*(zero or (np.zeros(np.shape(scale)), np.int8)))
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *constants, **axis), *constants, **axis)

    x = pair(net.input("x", [1, 4]), activation_scale, axis=1)
    return ir.from_proto(net.model(net.op("MatMul", x, pair(net.normal(4, 4), scale, zero, **axis))))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"axis": 0}, "along axis 1, not 0"),
        ({}, "no axis"),
        ({"axis": 1, "activation_scale": [0.1] * 4}, "one scale"),
        ({"axis": 1, "scale": [0.1, 0.1, 0, 0.1]}, "above 0"),
        ({"axis": 1, "zero": ([0] * 4, np.uint8)}, "INT8 zero point"),
        ({"axis": 1, "zero": ([1] * 4, np.int8)}, "zero point of 0"),
    ],
)
def test_the_rule_check_refuses_what_tensorrt_would_get_wrong(options, problem):
    check_rules(quantized_product(axis=1), TARGETS["qdq"])
    with pytest.raises(InputError, match=problem):
        check_rules(quantized_product(**options), TARGETS["qdq"])
