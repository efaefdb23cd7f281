"""The worker on NVIDIA's real bindings. This proves our use of the API, not what a GPU does with it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests import bindings, graphs
from trtq.runtime.errors import BuildError, InputError
from trtq.runtime.values import BuildSettings, EngineInput, TimingSettings
from trtq_calibrators import CalibrationCache

SHAPES = {"image": ((1, 3, 16, 16), (2, 3, 16, 16), (4, 3, 16, 16))}
PLAIN = BuildSettings("tensorrt", SHAPES)


@pytest.fixture
def use(monkeypatch):
    return lambda version: monkeypatch.setattr(sys, "path", bindings.search_path(version) + sys.path)


def told(engine):
    return json.loads(Path(engine.path).read_bytes())


def ranges_of(model):
    return {"image": 1.0, **{output: 4.0 for node in model.graph.node for output in node.output}}


@pytest.mark.parametrize("version", bindings.VERSIONS)
def test_capabilities_are_probed_and_tensorrt_is_the_default(version, use, device):
    use(version)
    info = device.probe()
    old = version in bindings.WEAKLY_TYPED
    assert (info.backend, info.version, info.arch) == ("tensorrt", version, "sm87")
    assert (info.weak_typing, info.calibrator, info.plugins) == (old, old, True)
    assert info.strong_typing == (version != "8.6.1")


@pytest.mark.parametrize("version", bindings.VERSIONS)
def test_integer_inputs_and_outputs_shaped_by_the_data(version, use, device, stage):
    use(version)
    net = graphs.Net()
    ids = net.input("ids[0]", ["batch", 4], np.int64)
    model = net.model(net.op("NonZero", ids), net.op("Cast", ids, to=1))
    batches = [{ids: np.array(rows)} for rows in ([[0, 7, 0, 1]], [[0] * 4], [[1] * 4, [2] * 4, [3] * 4])]
    path, inputs, references = stage(model, *batches)
    settings = BuildSettings("tensorrt", {ids: ((1, 4), (2, 4), (4, 4))}, strongly_typed=version != "8.6.1")
    engine = device.build(path, settings)
    assert engine.inputs == (EngineInput(ids, "int32" if version == "8.6.1" else "int64", (2, 4)),)
    assert told(engine)["network_flags"] == {"8": 1, "10": 2, "11": 0}[version.split(".")[0]]
    assert device.judge(engine, inputs, references).error == 0


@pytest.mark.parametrize("version", bindings.WEAKLY_TYPED)
def test_implicit_mode_on_the_dla(version, use, device, stage, monkeypatch):
    use(version)
    monkeypatch.setenv("STANDIN_DLA_CORES", "2")
    model = graphs.resnet()
    precisions = {"Conv0": "fp32", "Conv3": "int8", "Gemm18": "fp16"}
    settings = replace(PLAIN, precisions=precisions, ranges=ranges_of(model), dla=1, workspace=1 << 28)
    engine = device.build(stage(model)[0], settings)

    plan = told(engine)
    assert plan["flags"] == ["FP16", "GPU_FALLBACK", "INT8", "OBEY_PRECISION_CONSTRAINTS", "TF32"]
    assert plan["precisions"] == {
        "Conv0": ["FLOAT", "FLOAT"],
        "Conv3": ["INT8", None],
        "Gemm18": ["HALF", "HALF"],
        "sum": ["HALF", None],
    }
    assert (plan["device"], plan["pools"]) == (["DLA", 1], {"WORKSPACE": 1 << 28})
    assert plan["calibration_profile"] == plan["shapes"]
    assert "image: 3c010204\n" in plan["calibration"]
    added = CalibrationCache.from_bytes(plan["calibration"].encode()).ranges.keys() - settings.ranges.keys()
    assert added == {"(Unnamed Layer* 1) [Matrix Multiply]_output", "bias_output"}
    assert [engine.precision_of(node) for node in ("Conv0", "Conv3", "Conv5", "Relu1")] == [
        "fp32",
        "int8",
        "fp16",
        "unknown",
    ]
    assert engine.on_gpu(["Conv0", "Conv3"]) == ["Conv0"]


def test_a_refused_cache_fails_the_build(use, device, stage, monkeypatch):
    use("10.3.0")
    monkeypatch.setenv("STANDIN_REFUSES_CACHE", "1")
    model = graphs.resnet()
    with pytest.raises(BuildError, match="refused the calibration cache"):
        device.build(stage(model)[0], replace(PLAIN, ranges=ranges_of(model)))


@pytest.mark.parametrize("version", ["8.6.1", "11.4.0.106"])
def test_events_time_copies_and_compute_apart(version, use, device, stage):
    use(version)
    path, inputs, _ = stage(graphs.resnet(), graphs.images(2))
    copies = version == "8.6.1"
    timing = device.time(
        device.build(path, PLAIN), inputs, TimingSettings(copies=copies, runs=60, profile=True)
    )
    assert (timing.bound_ms, timing.compute_ms) == (2.5 if copies else 2.0, 2.0)
    assert timing.profile[0].nodes == ("Conv0",)
    assert sum(layer.ms for layer in timing.profile) == pytest.approx(2.0)


def test_builds_share_a_timing_cache_and_are_not_repeated(use, device, stage):
    use("10.3.0")
    path = stage(graphs.resnet())[0]
    first, second = device.build(path, PLAIN), device.build(path, replace(PLAIN, fp16=True))
    assert (told(first)["timing_cache"], told(second)["timing_cache"]) == ("", "timed;")
    assert device.build(path, PLAIN) == first


def test_an_engine_from_elsewhere_says_so(use, device, stage, tmp_path):
    use("10.3.0")
    path, inputs, references = stage(graphs.resnet(), graphs.images(5))
    plan, copy = told(device.build(path, PLAIN)), tmp_path / "model.engine"
    for change, message in (
        ({"version": "8.6.2"}, "another TensorRT version"),
        ({"arch": "7.2"}, "another GPU"),
        ({"layout": "CHW32"}, "'image' has the format CHW32"),
    ):
        copy.write_text(json.dumps({**plan, **change}))
        with pytest.raises(InputError, match=message):
            device.load(copy, BuildSettings("tensorrt"))
    copy.write_text(json.dumps(plan))
    engine = device.load(copy, BuildSettings("tensorrt"))
    assert engine.inputs == (EngineInput("image", "float32", (2, 3, 16, 16)),)
    with pytest.raises(InputError, match=r"does not take 'image' with the shape \[5, 3, 16, 16\]"):
        device.judge(engine, inputs, references)


def test_a_plugin_is_loaded_to_build_and_again_to_run(use, device, stage, tmp_path, monkeypatch):
    use("10.3.0")
    monkeypatch.chdir(tmp_path)
    library, loads = tmp_path / "plugin.so", tmp_path / "loads"
    source = f"""#include <stdio.h>
        __attribute__((constructor)) void note(void) {{
            FILE *f = fopen("{loads}", "a"); fputc('x', f); fclose(f); }}
    """
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", library], input=source.encode(), check=True
    )
    path, inputs, references = stage(graphs.resnet(), graphs.images(2))
    relative = replace(PLAIN, plugins=(library.name,))
    engine = device.build(path, relative)
    assert device.judge(engine, inputs, references).error < 1e-5
    assert loads.read_text() == "xx"
    device.load(Path(engine.path), relative)
    assert loads.read_text() == "xxx"
    with pytest.raises(InputError, match="Cannot load the plugin"):
        device.build(path, replace(PLAIN, plugins=(str(path),)))


def test_the_stand_ins_refuse_what_the_real_classes_do():
    script = """
import pytest, tensorrt as trt
config = trt.Builder(None).create_builder_config()
with pytest.raises(AttributeError):
    config.int8_calibrator = None
for arguments in ([1], [trt.BuilderFlag.TF32, 1], []):
    with pytest.raises(AssertionError):
        config.set_flag(*arguments)
"""
    folders = bindings.search_path("11.4.0.106")
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {folders}{script}"], check=True)
