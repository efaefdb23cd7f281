import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests import graphs
from trtq.runtime.arrays import read_batches
from trtq.runtime.cpu.backend import CpuBackend
from trtq.runtime.errors import BuildError, DeviceError, InputError
from trtq.runtime.onnx_outline import read_outline
from trtq.runtime.values import BuildSettings, Engine, TimingSettings

CPU = BuildSettings("onnxruntime")


def weighted(model):
    return [node.name for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]


def test_timings_on_one_thread_are_those_of_another_device(monkeypatch):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "1")
    one = CpuBackend().info
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "3")
    assert one.name.endswith(", 1 thread")
    assert one.identity != CpuBackend().info.identity


@pytest.mark.parametrize(
    ("listing", "narrow"),
    [
        ("flags\t\t: sse2 avx2", True),
        ("flags\t\t: avx2 avx512f", True),
        ("flags\t\t: avx2 avx512_vnni", False),
        ("flags\t\t: avx2 avx_vnni", False),
        ("Features\t: asimd asimddp", False),
    ],
)
def test_sums_are_narrow_with_avx2_and_no_vnni(tmp_path, monkeypatch, listing, narrow):
    (path := tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{listing}\n")
    monkeypatch.setattr("trtq.runtime.cpu.backend._CPU_INFO", path)
    assert CpuBackend().info.narrow_sums == narrow


def test_build_time_judge_and_run(device, stage, tmp_path):
    model = graphs.resnet()
    path, inputs, references = stage(model, graphs.images(2), graphs.images(3, seed=1))
    engine = device.build(path, CPU)
    timing = device.time(engine, inputs, TimingSettings(runs=80, profile=True))
    assert len(timing.samples_ms) == 80
    assert 0 < timing.latency_ms["p50"] <= timing.value_ms <= timing.bound_ms
    assert {node for layer in timing.profile for node in layer.nodes} >= set(weighted(model))

    accuracy = device.judge(engine, inputs, references)
    assert accuracy.error < 1e-5
    assert accuracy.top1 == 1
    device.run(engine, inputs, tmp_path / "outputs")
    for got, expected in zip(read_batches(tmp_path / "outputs"), read_batches(references)):
        np.testing.assert_allclose(got["Gemm18_0"], expected["Gemm18_0"], atol=1e-4)
    with pytest.raises(DeviceError, match=r"cannot run model\.onnx"):
        device.run(engine, references, tmp_path / "wrong")


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(
    ("make", "samples"), [(graphs.resnet, graphs.images), (graphs.transformer, graphs.sentences)]
)
def test_each_weighted_node_maps_to_its_own_kernel(make, samples, int8, stage):
    class Reader(quantization.CalibrationDataReader):
        batches = iter([samples(4)])

        def get_next(self):
            return next(self.batches, None)

    model = make()
    path, nodes = stage(model)[0], weighted(model)
    lowered = nodes[:2] if int8 else []
    if int8:
        uint8 = quantization.QuantType.QUInt8
        quantization.quantize_static(path, path, Reader(), nodes_to_quantize=lowered, activation_type=uint8)
    engine = Engine("", "", CPU, layers=CpuBackend().describe(path, CPU).layers)
    assert {node: engine.precision_of(node) for node in nodes} == {
        node: "int8" if node in lowered else "fp32" for node in nodes
    }
    assert max(len(set(layer.nodes) & set(nodes)) for layer in engine.layers) == 1


def test_a_model_that_does_not_load(device, stage):
    model = graphs.resnet()
    model.graph.node[1].op_type = "Unheard"
    with pytest.raises(BuildError, match="Unheard"):
        device.build(stage(model)[0], CPU)


def test_external_data_counts_as_content(device, tmp_path):
    path = tmp_path / "model.onnx"
    model = graphs.resnet()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    outline = read_outline(path)
    assert outline.data_files == ("weights.bin",)
    assert [(n.name, n.op_type, list(n.inputs)) for n in outline.nodes] == [
        (n.name, n.op_type, list(n.input)) for n in model.graph.node
    ]
    assert device.build(path, CPU).layers
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(InputError, match=r"weights\.bin"):
        device.build(path, CPU)


def test_external_data_cannot_leave_the_folder(tmp_path):
    model = graphs.resnet()
    model.graph.initializer[0].external_data.add(key="location", value="../weights.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        read_outline(tmp_path / "model.onnx")


@pytest.mark.parametrize("size", [0, 1, 5000])
def test_a_truncated_model(size, tmp_path):
    (tmp_path / "model.onnx").write_bytes(graphs.resnet().SerializeToString()[:size])
    with pytest.raises(InputError, match="not a whole ONNX file"):
        read_outline(tmp_path / "model.onnx")
