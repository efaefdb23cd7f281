import json
from collections import Counter
from dataclasses import asdict

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import trtq
from tests import graphs
from trtq.cli import main
from trtq.recipe import passes
from trtq.recipe.settings import STEPS, FitSettings
from trtq_calibrators import CalibrationCache


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def files(tmp_path):
    return graphs.save(tmp_path, graphs.resnet(), graphs.images())


def test_the_public_names_are_few_and_all_resolve():
    verbs = ["build", "calibrate", "doctor", "init", "inspect", "pack", "quantize", "validate"]
    assert sorted(main.commands) == verbs
    assert set(trtq.__all__) == {
        *verbs,
        "read_config",
        "Preprocess",
        "TrtqError",
        "InputError",
        "DeviceError",
        "BuildError",
    }
    assert all(callable(getattr(trtq, name)) for name in trtq.__all__)


def test_the_commands_defaults_are_the_functions():
    options = {option.name: option for option in main.commands["quantize"].params}
    defaults = asdict(FitSettings())
    assert tuple(options["skip"].type.choices) == STEPS
    assert all(options[name].default == value for name, value in defaults.items() if name != "skip")


def test_quantize_leaves_float_what_int8_would_slow(files, tmp_path):
    run = cli(
        "quantize", files[0], "--calib", files[1], "-o", tmp_path / "q.onnx", "--effort", "fast", "--json"
    )
    report = json.loads(run.stdout)
    assert [layer["precision"] for layer in report["layers"]] == ["int8"] * 7 + ["fp16"]
    feeds = graphs.images(seed=1)
    measured = 10 ** (-graphs.decibels(*(graphs.run(x, feeds)[0] for x in (files[0], report["output"]))) / 20)
    assert report["error"] == pytest.approx(measured, rel=0.35)


def test_a_tight_limit_keeps_sensitive_layers_float(files, tmp_path):
    options = {"output": tmp_path / "q.onnx", "effort": "fast", "float_type": "fp32"}
    loose = trtq.quantize(*files, all_layers=True, **options)
    tight = trtq.quantize(*files, max_error=0.85 * loose["error"], **options)
    assert loose["int8_share"] == 1 > tight["int8_share"] > 0
    assert tight["within_limit"]
    assert "the error limit" in {layer["why_float"] for layer in tight["layers"]}


def test_one_rule_to_keep_may_be_a_plain_string(files, tmp_path):
    report = trtq.quantize(
        *files, output=tmp_path / "q.onnx", effort="fast", all_layers=True, keep="Gemm*=fp32"
    )
    assert [layer["precision"] for layer in report["layers"][-2:]] == ["int8", "fp32"]


def test_a_missed_limit_exits_3_and_leaves_the_earlier_file(files, tmp_path):
    (output := tmp_path / "q.onnx").write_text("earlier")
    run = cli(
        "quantize", files[0], "--calib", files[1], "-o", output, "--precision", "fp16", "--max-error", "1e-7"
    )
    assert (run.exit_code, output.read_text()) == (3, "earlier")
    assert (tmp_path / "q.closest.onnx").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "model.onnx"], "its own input"),
        (["-o", "."], "is a folder"),
        (["-o", "model.onnx/q.onnx"], "Cannot write"),
        (["-o", "q.onnx", "--for", "tensorrt-7"], "no target"),
        (["-o", "q.onnx", "--max-error", "-1"], "above 0"),
        (["-o", "q.onnx", "--all-layers", "--precision", "fp16"], "contradict"),
        (["-o", "q.onnx", "--keep", "nope=fp16"], "matches no layer"),
    ],
)
def test_bad_options_exit_2_and_write_nothing(files, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    run = cli("quantize", "model.onnx", "--calib", "samples.npz", *words)
    assert run.exit_code == 2
    assert message in run.stderr
    assert set(tmp_path.iterdir()) == set(files)


def batch_normalized():
    net = graphs.Net()
    x = net.conv(net.input("image", ["batch", 3, 16, 16]), 3, 16)
    parts = [net.constant(np.full(16, value)) for value in (5, 0, 0, 1)]
    x = net.op("Identity", net.op("Relu", net.op("BatchNormalization", x, *parts)))
    return net.model(net.linear(net.op("Flatten", net.op("GlobalAveragePool", x)), 16, 16))


@pytest.mark.parametrize(("version", "number"), [("8.5", 8502), ("8.6.1", 8601), ("10.3", 100300)])
def test_a_cache_covers_every_tensor_of_the_untouched_file(tmp_path, version, number):
    model, samples = batch_normalized(), graphs.images()
    paths, output = graphs.save(tmp_path, model, samples), tmp_path / "calib.cache"
    cli("calibrate", paths[0], "--calib", paths[1], "-o", output, "--trt-version", version, "--ranges", "max")
    stored = CalibrationCache.from_bytes(output.read_bytes())
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    peaks = {name: np.abs(x).max() for name, x in zip(names, graphs.run(model, samples)[1:])}
    assert stored.version == number
    assert stored.ranges == pytest.approx({"image": np.abs(samples["image"]).max(), **peaks}, rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "max"])
def test_calibrate_counts_each_sample_once(tmp_path, monkeypatch, method):
    net, counted = graphs.Net(), Counter()
    model = net.model(net.linear(net.input("x", ["batch", 16]), 16, 16))
    samples = {"x": net.random.normal(size=(200, 16)).astype(np.float32)}

    def count(histogram, tensor, *rest):
        counted.update(row for row in map(bytes, tensor.cpu().numpy()))
        passes.count(histogram, tensor, *rest)

    monkeypatch.setattr("trtq.recipe.ranges.count", count)
    report = trtq.calibrate(*graphs.save(tmp_path, model, samples), ranges=method)
    times = [counted[bytes(row)] for row in samples["x"]]
    assert (sum(times), max(times)) == (report["samples"], 1)


def test_ranges_are_reused_only_for_the_same_samples_and_settings(files):
    first = trtq.calibrate(*files, ranges="max")["ranges"]
    assert trtq.calibrate(*files, ranges="percentile")["ranges"] != first
    np.savez(files[1], image=2 * graphs.images()["image"])
    assert trtq.calibrate(*files, ranges="max")["ranges"]["image"] == pytest.approx(2 * first["image"])


def test_no_range_is_the_size_of_a_mask(tmp_path):
    ranges = trtq.calibrate(*graphs.save(tmp_path, graphs.transformer(), graphs.sentences()))["ranges"]
    assert 0 < min(ranges.values()) <= max(ranges.values()) < 1000


def test_inspect_needs_no_samples_and_names_stay_text(tmp_path):
    model = graphs.resnet()
    model.graph.node[0].name = "[red]a[/b]"
    run = cli("inspect", graphs.save(tmp_path, model, graphs.images())[0])
    assert "[red]a[/b]" in run.stdout


def test_inspect_compares_a_cache_and_lists_fp16_risks(tmp_path):
    files, theirs = graphs.save(tmp_path, graphs.transformer(), graphs.sentences()), tmp_path / "their.cache"
    ours = trtq.calibrate(*files)["ranges"]
    first, *others = ours
    theirs.write_bytes(
        CalibrationCache(8502, {others[0]: ours[others[0]], first: 9 * ours[first], "x": 1}).to_bytes()
    )
    report = trtq.inspect(*files, cache=theirs)
    assert [row["tensor"] for row in report["cache"]["ranges"]] == [first, others[0]]
    assert report["cache"]["only_theirs"] == ["x"]
    assert "mask" in report["fp16_risks"][0]["remedy"]


@pytest.mark.parametrize(("target", "by_flags"), [("tensorrt-10.3", True), ("tensorrt-11", False)])
def test_fp16_says_when_the_file_stays_fp32(files, tmp_path, target, by_flags):
    output = tmp_path / "q.onnx"
    run = cli("quantize", files[0], "--calib", files[1], "-o", output, "--precision", "fp16", "--for", target)
    types = {weight.data_type for weight in onnx.load(output).graph.initializer}
    assert (onnx.TensorProto.FLOAT16 not in types) == ("File's types" in run.stdout) == by_flags
