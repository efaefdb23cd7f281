import onnx
import pytest

from tests import graphs
from tests.fitting import all_int8, fitter_for, unseen, written
from tests.verbs.scripted_device import small_net, small_samples
from trtq.graph.plan import Plan
from trtq.runtime.cpu.backend import CpuBackend
from trtq.runtime.values import BuildSettings


@pytest.mark.parametrize("int8", [{"Conv0", "Conv4"}, {"Conv0", "Conv4", "Conv6"}, {"Conv2", "Conv6"}])
def test_onnx_runtime_quantizes_no_float_layer_between_two_int8_ones(tmp_path, int8):
    fitter = fitter_for(tmp_path, small_net(), small_samples(), "cpu")
    file = written(fitter, fitter.fit(Plan.of(fitter.graph, "fp32", int8), "plain"), tmp_path)
    kernels = CpuBackend().describe(file.path, BuildSettings("onnxruntime")).layers
    built = {node for kernel in kernels if kernel.precision == "int8" for node in kernel.nodes}
    assert built & fitter.graph.layer.keys() == int8


@pytest.mark.parametrize("effort", ["plain", "fast", "full"])
@pytest.mark.parametrize("model", ["resnet", "transformer"])
def test_without_vnni_no_two_products_overflow_16_bits(tmp_path, model, effort):
    fitter, feeds = fitter_for(tmp_path, model, target="cpu-without-vnni"), unseen(model)
    path = written(fitter, fitter.fit(all_int8(fitter), effort), tmp_path).path
    constants = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    largest = max(abs(x.astype(int)).max() for x in constants if x.dtype == "int8")
    assert 2**14 < 2 * 255 * largest < 2**15
    assert graphs.decibels(*graphs.run(fitter.graph.path, feeds), *graphs.run(path, feeds)) > 22
