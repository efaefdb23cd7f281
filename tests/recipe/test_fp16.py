import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from tests import graphs
from tests.graphs import Net, decibels, run
from trtq.export.half import to_half
from trtq.graph.executor import Executor
from trtq.recipe.fp16 import measure_ranges, scale_from_ranges

WIDTH = 16
LOWEST = np.finfo(np.float32).min


def inputs(size=1.0, seed=0):
    return {"x": (np.random.default_rng(seed).normal(size=(2, 8, WIDTH)) * size).astype(np.float32)}


def start(opset=17, seed=0):
    net = Net(opset, seed)
    return net, net.input("x", [2, 8, WIDTH])


def layer(net, x, gain=1.0, bias=0.0):
    y = net.op("MatMul", x, net.normal(WIDTH, WIDTH, std=gain * WIDTH**-0.5))
    return net.op("Add", y, net.normal(WIDTH, std=bias)) if bias else y


def spelled_norm(net, x, centred=False, epsilon=1e-6):
    if centred:
        x = net.op("Sub", x, net.op("ReduceMean", x, axes=[-1]))
    variance = net.op("ReduceMean", net.op("Pow", x, net.constant(2)), axes=[-1])
    root = net.op("Sqrt", net.op("Add", variance, net.constant(epsilon)))
    normal = net.op("Div", x, root) if centred else net.op("Mul", x, net.op("Reciprocal", root))
    return net.op("Mul", normal, net.normal(WIDTH, mean=1, std=0.1))


NORMS = {
    "rms": spelled_norm,
    "centred": lambda net, x: spelled_norm(net, x, centred=True),
    "operator": lambda net, x: net.layer_norm(x, WIDTH),
}


def in_half(model, keep_fp32, feeds):
    to_half(model, keep_fp32)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    return next(iter(Executor(model).run(feeds).values())).numpy(force=True)


def scale_for_fp16(proto, feeds, **options):
    model = ir.from_proto(proto)
    return scale_from_ranges(model, measure_ranges(model, [feeds]), **options)


def check(proto, feeds, unseen=None, least=40):
    """Scale a model, and compare it in FP32 and in true FP16. Returns the scaling and the operators added."""
    unseen = unseen or {name: 2 * x if x.dtype == np.float32 else x for name, x in feeds.items()}
    scaling = scale_for_fp16(proto, feeds)
    names = {node.name for node in proto.graph.node}
    assert names <= {node.name for node in scaling.model.graph}
    added = [node.op_type for node in scaling.model.graph if node.name not in names]
    expected = run(proto, unseen)[0].astype(np.float64)
    size = np.abs(expected).max()
    assert decibels(expected / size, run(ir.to_proto(scaling.model), unseen)[0] / size) > 100
    assert decibels(expected / size, in_half(scaling.model, scaling.keep_fp32, unseen) / size) > least
    return scaling, added


def fails_when_cast(proto, feeds):
    return not decibels(run(proto, feeds)[0], in_half(ir.from_proto(proto), (), feeds)) > 10


def test_a_model_that_needs_nothing_is_untouched():
    model = ir.from_proto(graphs.resnet())
    before = ir.to_proto(model)
    scaling = scale_from_ranges(model, measure_ranges(model, [graphs.images(4)]))
    assert (ir.to_proto(model), scaling.keep_fp32, scaling.risks) == (before, {}, [])


def test_a_faint_branch_and_a_tiny_bias_need_nothing():
    net, x = start()
    faint = net.op("Mul", layer(net, x, bias=1e-12), net.normal(WIDTH, std=1e-8))
    scaling, added = check(net.model(net.op("Add", x, faint)), inputs())
    assert (scaling.risks, added) == ([], [])


def stream(norm, blocks=3):
    net, x = start()
    x = layer(net, x, 1e4)
    for _ in range(blocks):
        x = net.op("Add", x, layer(net, net.op("Relu", layer(net, norm(net, x), 300)), 1e3, bias=1e4))
    return net.model(norm(net, x))


@pytest.mark.parametrize("norm", NORMS)
def test_a_residual_stream_is_scaled_at_no_cost(norm):
    proto = stream(NORMS[norm])
    assert fails_when_cast(proto, inputs())
    scaling, added = check(proto, inputs())
    assert (scaling.keep_fp32, added) == ({}, [])
    assert any(risk.range[1] > 65504 and risk.remedy.startswith("divided by 2^") for risk in scaling.risks)
    (result,) = ReferenceEvaluator(ir.to_proto(scaling.model)).run(None, inputs())
    assert decibels(run(proto, inputs())[0], result) > 40


@pytest.mark.parametrize("norm", NORMS)
def test_epsilon_is_scaled_with_a_tiny_stream(norm):
    net, x = start()
    check(net.model(layer(net, NORMS[norm](net, layer(net, x, 1e-8)), 1e5)), inputs())


def test_batch_norm_absorbs_a_factor():
    net, x = start()
    statistics = net.normal(8), net.normal(8), net.normal(8, std=1e5), net.normal(8, mean=1e12, std=1e10)
    scaling, added = check(net.model(net.op("BatchNormalization", layer(net, x, 1e6), *statistics)), inputs())
    assert (scaling.keep_fp32, added) == ({}, [])


def test_scores_that_overflow_before_their_scale():
    net, x = start()
    scores = net.op("MatMul", layer(net, x, 300), net.op("Transpose", layer(net, x, 300), perm=[0, 2, 1]))
    proto = net.model(net.op("MatMul", net.op("Softmax", net.op("Div", scores, net.constant(1e6))), x))
    assert fails_when_cast(proto, inputs())
    scaling, added = check(proto, inputs())
    assert (scaling.keep_fp32, added) == ({}, [])


def test_scores_too_large_to_tell_apart_stay_fp32_with_their_mask():
    net, x = start()
    keys = net.op("Transpose", net.op("Add", x, net.constant(20)), perm=[0, 2, 1])
    scores = net.op("MatMul", net.op("Add", x, net.constant(20)), keys)
    proto = net.model(net.op("Softmax", masked_by_add(net, scores, net.input("keep", [8], bool), LOWEST)))
    scaling, _ = check(
        proto, {**inputs(0.02), "keep": np.ones(8, bool)}, {**inputs(), "keep": np.zeros(8, bool)}
    )
    assert "differences between scores" in scaling.keep_fp32["MatMul3"]
    assert not {"Add0", "Transpose1", "Add2"} & set(scaling.keep_fp32)


def test_the_cube_in_a_gelu_may_overflow():
    net, x = start()
    x = layer(net, x, 60)
    inner = net.op("Add", x, net.op("Mul", net.op("Pow", x, net.constant(3)), net.constant(0.044715)))
    gate = net.op("Add", net.op("Tanh", net.op("Mul", inner, net.constant(0.79788))), net.constant(1))
    scaling, added = check(net.model(net.op("Mul", x, gate)), inputs())
    assert (scaling.risks, added) == ([], [])


def test_sums_that_cancel_are_scaled_though_their_result_is_small():
    net = Net()
    weights = np.concatenate([np.full((64, 4), 40.0), np.full((64, 4), -39.5)])
    proto = net.model(net.op("MatMul", net.input("x", [1, 128]), net.constant(weights)))
    feeds = {"x": np.full((1, 128), 50, np.float32)}
    scaling, _ = check(proto, feeds)
    stored = scaling.model.graph[-1]
    while stored.op_type != "MatMul":
        (stored, *_) = stored.predecessors()
    operands = Executor(scaling.model).run({"x": 2 * feeds["x"]}, [value.name for value in stored.inputs])
    x, weights = (operand.numpy(force=True) for operand in operands.values())
    assert np.isfinite(np.cumsum(x.T * weights, axis=0, dtype=np.float16)).all()


def masked_by_add(net, scores, keep, fill):
    hidden = net.op("Sub", net.constant(1), net.op("Cast", keep, to=TensorProto.FLOAT))
    return net.op("Add", scores, net.op("Mul", hidden, net.constant(fill)))


def masked_twice(net, scores, keep, fill):
    future = net.op("ConstantOfShape", net.ints(8, WIDTH), value=helper.make_tensor("", 1, [1], [fill / 4]))
    return masked_by_add(
        net, net.op("Add", scores, net.op("Trilu", future, net.constant(1, np.int64))), keep, fill / 4
    )


MASKS = {
    "add": masked_by_add,
    "where": lambda net, scores, keep, fill: net.op("Where", keep, scores, net.constant(fill)),
    "twice": masked_twice,
}


@pytest.mark.parametrize("fill", [LOWEST, -1e9])
@pytest.mark.parametrize("form", MASKS)
def test_masks_still_mask_and_an_empty_row_is_finite(form, fill):
    net, x = start()
    scores = MASKS[form](net, layer(net, x, 20), net.input("keep", [2, 8, WIDTH], bool), fill)
    proto, keep = net.model(net.op("Softmax", scores)), np.ones((2, 8, WIDTH), bool)
    padded = {**inputs(), "keep": keep & (np.arange(WIDTH) < 5)}
    # The samples hold no padding at all.
    scaling, added = check(proto, {**inputs(), "keep": keep}, padded)
    assert (scaling.keep_fp32, added) == ({}, [])
    assert {risk.remedy.split(" to ")[0] for risk in scaling.risks} == {"mask shrunk"}
    evaluator = ReferenceEvaluator(ir.to_proto(scaling.model))
    assert not evaluator.run(None, padded)[0][..., 5:].any()
    assert np.isfinite(evaluator.run(None, {**inputs(2), "keep": ~keep})[0]).all()


def test_a_fill_value_that_reaches_an_output_is_kept():
    net, x = start()
    proto = net.model(
        net.op("Where", net.op("Greater", x, net.constant(0)), layer(net, x), net.constant(LOWEST))
    )
    scaling, _ = check(proto, inputs())
    (actual,), expected = Executor(scaling.model).run(inputs()).values(), run(proto, inputs())[0]
    np.testing.assert_allclose(actual.numpy(force=True), expected, rtol=0.01, atol=0.01)
    assert list(scaling.keep_fp32) == [proto.graph.node[-1].name]


def test_only_what_cannot_be_rescaled_stays_fp32():
    net, x = start()
    proto = net.model(layer(net, net.op("Log", net.op("Exp", layer(net, x, 8)))))
    scaling, added = check(proto, inputs(), inputs(seed=1))
    assert (set(scaling.keep_fp32), added) == ({"Exp1", "Log2"}, [])
    assert "'Exp1_0'" in scaling.keep_fp32["Log2"]
    assert [(risk.tensor, risk.remedy) for risk in scaling.risks] == [("Exp1_0", "kept in FP32")]


def test_a_huge_output_costs_one_fp32_mul_and_no_layer():
    net, x = start()
    scaling, added = check(net.model(layer(net, x, 1e9)), inputs())
    assert (list(scaling.keep_fp32), added) == (["MatMul0/Mul"], ["Mul"])


def test_named_tensors_keep_their_values():
    net, x = start()
    inner = layer(net, x, 1e6)
    proto = net.model(layer(net, inner, 1e-6))
    scaled = scale_for_fp16(proto, inputs(), unscaled=[inner]).model
    before, after = (
        Executor(model).run(inputs(), [inner])[inner] for model in (ir.from_proto(proto), scaled)
    )
    assert before.equal(after)


def test_a_plugin_gets_true_values_and_is_never_run():
    net, x = start()
    proto = net.model(layer(net, layer(net, x, 1e6), 1e-3))
    scores = proto.graph.output[0].name
    proto.graph.node.append(helper.make_node("EfficientNMS_TRT", [scores], ["boxes"], "nms"))
    proto.graph.output[0].name = "boxes"
    scaled = scale_for_fp16(proto, inputs()).model
    read = scaled.graph[-1].inputs[0].name
    assert (
        Executor(scaled)
        .run(inputs(), [read])[read]
        .equal(Executor(ir.from_proto(proto)).run(inputs(), [scores])[scores])
    )


def test_ranges_can_be_cached_as_json():
    proto = stream(spelled_norm)
    ranges = json.loads(json.dumps(measure_ranges(ir.from_proto(proto), [inputs()]), allow_nan=False))
    direct = scale_for_fp16(proto, inputs())
    assert ir.to_proto(scale_from_ranges(ir.from_proto(proto), ranges).model) == ir.to_proto(direct.model)


def random_graph(seed):
    """A chain of blocks, each of which takes the tensor to a new size between 1e-30 and 1e10."""
    net, x = start(seed=seed)
    random = net.random
    size = input_size = 10 ** random.uniform(-30, 10) if random.random() < 0.3 else 1.0

    def resized(x, new):
        return layer(net, x, new / size, bias=new * random.choice([0, 0.3]))

    for kind in random.choice(["layer", "factor", "residual", "gate", "norm", "squash", "join"], 5):
        new = 10 ** random.uniform(max(-30, np.log10(size) - 30), min(10, np.log10(size) + 10))
        if kind == "layer":
            x = net.op(random.choice(["Relu", "LeakyRelu", "Neg"]), resized(x, new))
        elif kind == "factor":
            x = net.op("Mul", x, net.constant(new / size))
        elif kind == "residual":
            x, new = net.op("Add", x, resized(x, new)), max(size, new)
        elif kind == "gate" and size > 1e-10:
            x, new = net.op("Mul", resized(x, new**0.5), resized(x, new**0.5)), new
        elif kind == "norm" and size > 1e-10:
            x, new = NORMS[random.choice(list(NORMS))](net, resized(x, max(new, 1e-2))), 1.0
        elif kind == "squash" and size > 1e-10:
            x, new = net.op(random.choice(["Tanh", "Sigmoid", "Softmax"]), resized(x, 0.5)), 1.0
        else:
            both = net.op("Concat", resized(x, new), resized(x, new), axis=1)
            x = net.op("Max", *net.op("Split", both, axis=1, outputs=2))
        size = new
    return net.model(x), inputs(input_size, seed)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_are_equal_in_fp32_and_close_in_fp16_at_twice_the_size(seed):
    proto, feeds = random_graph(seed)
    scaling, _ = check(proto, feeds, least=35)
    assert not {node.name for node in proto.graph.node if node.op_type == "MatMul"} & set(scaling.keep_fp32)
