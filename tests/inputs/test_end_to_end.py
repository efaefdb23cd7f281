"""Models as users have them, and bad input, through the whole of `trtq quantize`."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import trtq
from tests import graphs
from trtq.cli import main

WIDTH = 16


def features(seed=0):
    return np.random.default_rng(seed).normal(size=(24, WIDTH, 6, 6)).astype(np.float32)


def start():
    net = graphs.Net()
    return net, net.op("Relu", net.conv(net.input("x", ["n", WIDTH, 6, 6]), WIDTH, WIDTH))


def channels_last():
    net = graphs.Net()
    x = net.op("Transpose", net.input("x", ["n", 6, 6, WIDTH]), perm=[0, 3, 1, 2])
    y = net.op("Transpose", net.conv(x, WIDTH, WIDTH), perm=[0, 2, 3, 1])
    return net.model(y), {"x": features().transpose(0, 2, 3, 1).copy()}


def half_weights():
    net = graphs.Net()
    weight = net.constant(net.random.normal(0, 0.1, (WIDTH, WIDTH, 3, 3)), np.float16)
    y = net.op("Conv", net.input("x", ["n", WIDTH, 6, 6], np.float16), weight)
    return net.model(y), {"x": features().astype(np.float16)}


def shared_weights():
    net, x = start()
    weight = net.normal(WIDTH, WIDTH, 1, 1, std=0.3)
    return net.model(net.op("Conv", net.op("Relu", net.op("Conv", x, weight)), weight)), {"x": features()}


def several_inputs_and_outputs():
    net, x = start()
    keep, bonus = net.input("keep", ["n", 1, 6, 6], np.bool_), net.input("bonus", ["n", 1, 1, 1], np.int32)
    y = net.op("Add", net.op("Where", keep, x, net.constant(0)), net.op("Cast", bonus, to=TensorProto.FLOAT))
    samples = {
        "x": features(),
        "keep": features(1)[:, :1] > 0,
        "bonus": np.arange(24, dtype=np.int32).reshape(-1, 1, 1, 1) % 2,
    }
    return net.model(x, net.conv(y, WIDTH, WIDTH)), samples


def body(nodes, inputs, outputs):
    def described(values):
        return [helper.make_tensor_value_info(*value) for value in values]

    return helper.make_graph(nodes, "body", described(inputs), described(outputs))


def if_body():
    net, x = start()
    branches = {
        f"{side}_branch": body(
            [helper.make_node(op, [x], [side])], [], [(side, TensorProto.FLOAT, ["n", WIDTH, 6, 6])]
        )
        for side, op in (("then", "Tanh"), ("else", "Neg"))
    }
    y = net.op("If", net.input("flag", [], np.bool_), **branches)
    return net.model(net.conv(y, WIDTH, WIDTH)), {"x": features(), "flag": np.array(True)}


def loop_body():
    net, x = start()
    state = (TensorProto.FLOAT, ["n", WIDTH, 6, 6])
    step = body(
        [helper.make_node("Identity", ["go"], ["again"]), helper.make_node("Add", ["sum", x], ["next"])],
        [("step", TensorProto.INT64, []), ("go", TensorProto.BOOL, []), ("sum", *state)],
        [("again", TensorProto.BOOL, []), ("next", *state)],
    )
    y = net.op("Loop", net.constant(2, np.int64), net.constant(True, np.bool_), x, body=step)
    model = net.model(net.op("Add", net.conv(y, WIDTH, WIDTH), x))
    return model, {"x": features()}


def quantized(folder, model, samples):
    trtq.quantize(
        *graphs.save(folder, model, samples), output=folder / "out.onnx", effort="fast", all_layers=True
    )
    return onnx.load(folder / "out.onnx")


@pytest.mark.parametrize(
    "make", [channels_last, half_weights, shared_weights, several_inputs_and_outputs, if_body, loop_body]
)
def test_models_of_every_form_keep_their_answers(tmp_path, make):
    model, samples = make()
    result = quantized(tmp_path, model, samples)
    assert any(node.op_type == "DequantizeLinear" for node in result.graph.node)
    for expected, actual in zip(graphs.run(model, samples), graphs.run(result, samples), strict=True):
        assert actual.dtype == expected.dtype
        assert graphs.decibels(expected, actual) > 25


def test_a_model_with_qdq_keeps_its_scales(tmp_path):
    net, x = start()

    def rounded(tensor, scale):
        numbers = net.constant(scale), net.constant(0, np.int8)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", tensor, *numbers), *numbers)

    weight = rounded(net.normal(WIDTH, WIDTH, 1, 1, std=0.3), 2**-7)
    model = net.model(net.op("Conv", rounded(x, 2**-4), weight))
    result = quantized(tmp_path, model, {"x": features()})
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in result.graph.initializer}
    scales = [constants[node.input[1]] for node in result.graph.node if node.op_type == "DequantizeLinear"]
    assert {2**-7, 2**-4} <= {float(scale.max()) for scale in scales}


def test_external_data(tmp_path):
    model, samples = shared_weights()
    [expected] = graphs.run(model, samples)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    trtq.quantize(tmp_path / "model.onnx", samples, output=tmp_path / "out.onnx", effort="fast")
    assert graphs.decibels(expected, graphs.run(tmp_path / "out.onnx", samples)[0]) > 25


@pytest.mark.parametrize(
    "command", [["quantize"], ["build", "--target-ms", "10", "--backend", "onnxruntime"]]
)
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("cut.onnx --calib samples.npz -o out", "cut.onnx"),
        ("model.onnx --calib wrong.npz -o out", "wrong.npz"),
        ("model.onnx --calib empty -o out", "empty"),
        ("model.onnx -o out", "--calib"),
        ("--calib samples.npz -o out", "No model"),
        ("model.onnx --calib samples.npz -o cut.onnx/out", "cut.onnx"),
        ("model.onnx --calib samples.npz -o model.onnx", "model.onnx"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(tmp_path, monkeypatch, command, arguments, named):
    monkeypatch.chdir(tmp_path)
    model, _ = graphs.save(tmp_path, *shared_weights())
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:500])
    (tmp_path / "empty").mkdir()
    np.savez("wrong.npz", image=features())
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    result = CliRunner().invoke(main, command + arguments.split(), catch_exceptions=False)
    assert result.exit_code == 2
    assert named in result.output
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
