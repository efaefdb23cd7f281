import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests import graphs
from trtq.export import saving


def model_with_every_kind_of_weight():
    net = graphs.Net()
    x = net.input("x", [1, 64])
    for dtype in (np.float16, np.int8, np.int64, np.bool_):
        net.constant(net.random.integers(0, 100, (70, 90)), dtype)
    net.constant(["text"] * 5000, object)
    model = ir.from_proto(net.model(net.linear(x, 64, 300)))
    strided = net.random.normal(size=(300, 64)).astype(np.float32).T
    model.graph[0].inputs[1].const_value = ir.Tensor(strided)
    return model


def test_the_file_is_the_model_that_protobuf_would_write(tmp_path):
    model = model_with_every_kind_of_weight()
    saving.save(model, tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == ir.to_proto(model)


@pytest.mark.parametrize("limit", [1000, 1 << 30])
def test_weights_past_protobufs_limit_go_to_a_file_of_their_own(tmp_path, monkeypatch, limit):
    model, feeds = graphs.resnet(), graphs.images(2)
    monkeypatch.setattr(saving, "_LARGEST_INLINE", limit)
    saving.save(ir.from_proto(model), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx.data").exists() == (limit == 1000)
    np.testing.assert_array_equal(graphs.run(tmp_path / "model.onnx", feeds), graphs.run(model, feeds))
