"""For any graph and plan, the file in ONNX Runtime computes what is simulated, and stays near FP32."""

import random

import numpy as np
import onnx_ir as ir
import pytest
import torch

from tests import graphs
from tests.fitting import TARGETS, fitter_for
from tests.random_graphs import SIDE, Cubes, cubes, random_model
from trtq.graph.plan import Plan
from trtq.recipe.fitter import Fitter
from trtq.recipe.simulator import Simulator


def check(folder, model, targets, seed=0):
    loaded = fitter_for(folder, model, cubes())
    graph, names = loaded.graph, list(loaded.graph.layer)
    feeds = next(loaded.split.fit.batches(8)).feeds
    for target in targets:
        fitter = Fitter(graph, loaded.split, TARGETS[target], loaded.settings)
        for int8 in (names, random.Random(seed).sample(names, (len(names) + 1) // 2)):
            fitted = fitter.fit(Plan.of(graph, "fp32", int8), "plain")
            results = graphs.run(ir.to_proto(fitter.export(fitted).model), feeds)
            with torch.no_grad():
                simulated = Simulator(fitted.placement, fitted.recipe)(feeds).values()
            for exact, expected, actual in zip(graphs.run(model, feeds), simulated, results, strict=True):
                assert (near := graphs.decibels(exact, actual)) > 18
                # Under a calibrator the file's activations are not quantized.
                assert target == "implicit" or graphs.decibels(expected.cpu(), actual) > min(near + 6, 60)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_graph(tmp_path, seed):
    check(tmp_path, random_model(seed), ["cpu", "qdq" if seed % 2 else "rtx", "implicit"], seed)


def gemm(net, x, bias, **attributes):
    rows = net.op("Flatten", x)
    y = net.op("Gemm", rows, net.normal(SIDE**3, SIDE**3, std=0.1), *bias(rows), **attributes)
    return net.op("Reshape", y, net.ints(-1, SIDE, SIDE, SIDE))


def gemm_with_a_beta_and_no_bias(net, x):
    return [gemm(net, net.op("Sigmoid", x), lambda rows: [], beta=0.1)]


def gemm_that_adds_its_data(net, x):
    return [gemm(net, x, lambda rows: [rows])]


def product_of_a_tensor_with_itself(net, x):
    y = net.op("Transpose", x, perm=[0, 3, 2, 1])
    return [net.product(net.op("MatMul", y, y))]


def read_along_two_axes(net, x):
    y = net.op("Add", x, net.normal(SIDE, 1, 1, std=3))
    return [net.conv(y, SIDE, SIDE, kernel=1), net.linear(y, SIDE, SIDE)]


def gate_with_one_channel(net, x):
    return [net.convolution(net.op("Mul", net.x, net.mixed(x, outputs=1)))]


def maps_joined_along_their_height(net, x):
    return [net.convolution(net.cut(net.op("Concat", x, net.convolution(net.x), axis=2), 2, 0))]


def body_that_reads_a_layers_output(net, x):
    return [net.captured(x, net.x)]


def body_that_reads_a_relu(net, x):
    y = net.op("Relu", x)
    return [net.captured(y, net.x), net.convolution(y)]


def body_that_reads_a_pool(net, x):
    return [net.captured(net.op("MaxPool", x, kernel_shape=[1, 1]), net.x)]


@pytest.mark.parametrize(
    "ends",
    [
        gemm_with_a_beta_and_no_bias,
        gemm_that_adds_its_data,
        product_of_a_tensor_with_itself,
        read_along_two_axes,
        gate_with_one_channel,
        maps_joined_along_their_height,
        body_that_reads_a_layers_output,
        body_that_reads_a_relu,
        body_that_reads_a_pool,
    ],
)
def test_an_awkward_graph(tmp_path, ends):
    net = Cubes()
    check(tmp_path, net.model(*ends(net, net.convolution(net.x))), ["cpu", "qdq"])


def test_no_constant_grows_to_the_traced_batch(tmp_path):
    net = Cubes()
    y = net.conv(net.x, SIDE, SIDE, spread=2)
    planes = net.op("Add", net.op("Reshape", y, net.ints(-1, 2, SIDE, SIDE)), net.constant(0.1))
    end = net.op("Reshape", planes, net.ints(-1, SIDE, SIDE, SIDE))
    end = net.op("InstanceNormalization", net.conv(end, SIDE, SIDE, group=SIDE), *[net.normal(SIDE)] * 2)
    check(tmp_path, net.model(end), ["qdq"])


def test_a_skip_that_a_float_product_reads_keeps_its_axis(tmp_path):
    net = graphs.Net()
    x = net.op("Tanh", net.input("image", ["batch", 3, 8, 8]))
    model = net.model(net.linear(x, 8, 8), net.op("Add", net.conv(net.op("Relu", x), 3, 3), x))
    fitter = fitter_for(tmp_path, model, graphs.images(16, size=8))
    convolutions = [layer.name for layer in fitter.graph.layers if layer.kind == "conv"]
    fitted = fitter.fit(Plan.of(fitter.graph, "fp32", convolutions), "fast")
    assert fitter.error(fitted, fitter.split.fit).error < 0.05


def test_a_bias_that_adds_an_axis_is_left_alone(tmp_path):
    net = graphs.Net()
    y = net.op("Add", net.linear(net.input("x", [1, 16]), 16, 16, bias=False), net.normal(1, 1, 16))
    samples = {"x": net.random.normal(size=(16, 16)).astype(np.float32)}
    fitter = fitter_for(tmp_path, net.model(net.op("Transpose", y, perm=[2, 1, 0])), samples, "cpu")
    fitted = fitter.fit(Plan.of(fitter.graph, "fp32", fitter.graph.layer), "fast")
    assert fitter.error(fitted, fitter.split.fit).error < 0.05
