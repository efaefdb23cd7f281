import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import trtq
from tests import graphs
from tests.verbs.scripted_device import Script, builder, small_net, small_samples
from trtq.cli import main
from trtq.devices import Device
from trtq.runtime.values import Detections


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


@pytest.fixture
def build(tmp_path, script):
    return builder(tmp_path)


def lowered(report):
    return [layer["name"] for layer in report["layers"] if layer["precision"] == "int8"]


def test_the_command_meets_a_loose_budget_in_float_with_real_workers_and_timings(tmp_path):
    model, calib = graphs.save(tmp_path, small_net(), small_samples())
    line = f"build {model} --calib {calib} --target-ms 5000 --backend onnxruntime -o {tmp_path}/out --json"
    ended = CliRunner().invoke(main, shlex.split(line))
    assert ended.exit_code == 0, ended.output
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["met"], report["builds"], lowered(report)) == (True, 1, [])
    assert 0 < report["latency_ms"]["p50"] <= report["bound_ms"]
    assert report["error"] < 1e-5


def test_a_mixed_plan_meets_the_budget_and_its_result_validates(build, tmp_path):
    report = build(target_ms=8.5)
    assert (report["met"], len(lowered(report)), report["baseline_ms"]) == (True, 2, 10)
    assert report["builds"] <= 8 and report["confirmations"] == 1 and not report["warnings"]
    assert all(layer["built"] == layer["precision"] for layer in report["layers"])
    out = tmp_path / "out"
    assert json.loads((out / "report.json").read_text()) == report
    assert {"model.onnx", "plan.json", "report.html"} <= report["files"].keys()

    feeds = small_samples(seed=1)
    expected, actual = (graphs.run(path, feeds)[0] for path in (tmp_path / "model.onnx", out / "model.onnx"))
    assert 10 ** (-graphs.decibels(expected, actual) / 20) == pytest.approx(report["error"], rel=0.6)
    assert trtq.validate(out)["met"]


def test_the_reported_command_gives_the_same_plan_and_a_table_that_says_cpu(build):
    report = build(speedup=1.15, keep=["Conv0=fp32"], ranges="max", no_copies=True)
    assert report["target_ms"] == pytest.approx(10 / 1.15) and report["speedup"] >= 1.15
    assert "Conv0" not in lowered(report)
    ended = CliRunner().invoke(main, shlex.split(report["command"])[1:])
    assert ended.exit_code == 0, ended.output
    assert "ms (CPU)" in ended.output and f"{len(lowered(report))} INT8" in ended.output


def test_a_layer_kept_in_fp16_stays_float_under_another_sensitivity(build):
    report = build(target_ms=7.7, keep="*2=fp16", sensitivity="cosine")
    assert (report["met"], report["sensitivity"], len(lowered(report))) == (True, "cosine", 3)
    assert [layer["why_float"] for layer in report["layers"]] == [None, "kept by --keep", None, None]


def test_greedy_takes_a_build_per_step(build):
    report = build(target_ms=7.7, search="greedy")
    assert [plan["int8_layers"] for plan in report["plans"]] == [0, 4, 1, 2, 3]
    assert (report["met"], report["sensitivity"], len(lowered(report))) == (True, "mse", 3)


def test_a_budget_far_out_of_reach_exits_3_after_two_builds_and_leaves_the_earlier_result(build, tmp_path):
    earlier = build(target_ms=20)
    line = shlex.split(earlier["command"])[1:]
    ended = CliRunner().invoke(main, [*line, "--target-ms", "1"])
    assert ended.exit_code == 3, ended.output
    assert json.loads((tmp_path / "out/report.json").read_text()) == earlier
    missed = json.loads((tmp_path / "out/closest/report.json").read_text())
    assert (missed["met"], missed["builds"], missed["sensitivity"]) == (False, 2, None)
    assert "fastest time seen is 6.8 ms" in missed["verdict"] and "left alone" in missed["verdict"]


def test_a_final_engine_that_misses_gives_way_to_a_faster_plan_and_is_never_timed_again(build, script):
    script.slowdown = lambda settings: 1.1 if settings.both_ways else 1.0
    report = build(target_ms=8.5)
    finals = [count for count, settings, _ in script.timed if settings.both_ways]
    assert report["met"] and finals[0] == 2 and finals == sorted(set(finals)) and len(finals) > 1


def test_it_stops_after_three_confirmations(build, script):
    script.slowdown = lambda settings: 1.5 if settings.both_ways else 1.0
    report = build(target_ms=9.5)
    assert report["met"] is False and report["confirmations"] <= 3


def test_max_error_alone_gives_the_fastest_plan_within_it_and_a_conflict_tells_both_sides(build):
    fastest = build(max_error=1)
    assert (fastest["met"], fastest["target_ms"], len(lowered(fastest))) == (True, None, 4)
    limit = 0.7 * fastest["error"]
    within = build(max_error=limit)
    assert within["met"] and within["error"] <= limit and 0 < len(lowered(within)) < 4

    conflict = build(max_error=limit, target_ms=7)
    sides = conflict["trade_off"]
    assert conflict["met"] is False and "cannot both hold" in conflict["verdict"]
    assert sides["within_error"]["error"] <= limit < sides["within_budget"]["error"]
    assert sides["within_budget"]["value_ms"] <= 7 < sides["within_error"]["value_ms"]


def test_lost_detections_fail_an_engine_whose_error_is_small(build, monkeypatch):
    judge = Device.judge
    boxes = Detections(reference=100, kept=80, added=0)
    monkeypatch.setattr(Device, "judge", lambda *arguments: replace(judge(*arguments), detections=boxes))
    report = build(target_ms=20)
    assert report["met"] is False and "80 of 100 detections" in report["verdict"]


def test_top1_is_scored_against_the_labels(tmp_path, script):
    samples = small_samples()
    labels = graphs.run(small_net(), samples)[0].argmax(1)
    report = builder(tmp_path, samples={**samples, "labels": labels})(
        target_ms=8.5, metric="top1", max_drop=0.2, batch=4
    )
    assert (report["met"], report["max_error"], report["metric"]["fp32"]) == (True, None, 1.0)
    assert report["metric"]["engine"] == pytest.approx(report["top1"])


def test_a_users_metric_can_refuse_every_int8_plan(build, tmp_path):
    (tmp_path / "mine.py").write_text("def score(outputs, labels):\n    return max(outputs.values()).std()\n")
    report = build(target_ms=20, metric=f"{tmp_path}/mine.py:score", max_drop=1e-3)
    assert report["met"] and report["metric"]["name"] == "score"

    seen = []

    def nearness(outputs, labels):
        seen.append(next(iter(outputs.values())))
        return -np.abs(seen[-1] - seen[0]).max()

    report = build(target_ms=8.5, metric=nearness, max_drop=1e-3)
    assert report["met"] is False and "in nearness" in report["verdict"]


def test_an_edited_plan_is_built_as_it_stands(build, tmp_path):
    build(target_ms=20)
    path = tmp_path / "out/plan.json"
    plan = json.loads(path.read_text())
    plan["layers"]["Conv2"] = "int8"
    path.write_text(json.dumps(plan))
    report = build(plan=path)
    assert (report["met"], lowered(report), report["value_ms"]) == (True, ["Conv2"], 9.2)
    assert build(plan=path, target_ms=9)["met"] is False


def test_the_budget_holds_at_the_stated_shape_batch_and_rate(tmp_path, script):
    build = builder(tmp_path, small_net(size="side"))
    mixed = [{"image": row[None]} for row in (*small_samples(24, 6)["image"], *small_samples(8, 12)["image"])]
    report = build(calib=mixed, target_ms=20, shape="side=4..16", at="side=12", batch=3, rate=30)
    _, settings, batch = script.timed[-1]
    assert (batch["image"].shape, settings.rate) == ((3, 16, 12, 12), 30)
    profile = report["terms"]["engine"]["settings"]["shapes"]["image"]
    assert profile == [[1, 16, 4, 4], [3, 16, 12, 12], [3, 16, 16, 16]]
    with pytest.raises(trtq.InputError, match="No sample has the shape"):
        build(calib=mixed, target_ms=20, at="side=9")


def test_a_batch_that_the_model_cannot_take_is_refused(tmp_path, script):
    with pytest.raises(trtq.InputError, match="fixed at 2"):
        builder(tmp_path, small_net(batch=2))(target_ms=20, batch=4)
    net = graphs.Net()
    features = net.conv(net.input("image", ["batch", 16, 8, 8]), 16, 16)
    with pytest.raises(trtq.InputError, match="does not run with --batch 4"):
        builder(tmp_path, net.model(net.op("Reshape", features, net.ints(1, 1024))))(target_ms=20, batch=4)


def test_a_model_that_ends_in_a_selection_is_validated_against_its_own_outputs(tmp_path, script):
    net = graphs.Net()
    scores = net.op("Flatten", net.conv(net.input("image", ["batch", 16, 8, 8]), 16, 16))
    report = builder(tmp_path, net.model(*net.op("TopK", scores, net.ints(50), outputs=2)))(target_ms=9.5)
    assert report["met"] and list(report["output_errors"]) == [scores]
    assert trtq.validate(tmp_path / "out")["met"]


def test_a_model_that_ends_in_a_choice_is_judged_before_it_and_delivered_whole(tmp_path, script):
    report = builder(tmp_path, small_net(batch=2, tail="ArgMax"))(target_ms=8.5)
    assert report["met"] and 0 < report["error"] < 0.2
    (answers,) = graphs.run(tmp_path / "out/model.onnx", small_samples(2))
    assert answers.dtype == np.int64
    assert trtq.validate(tmp_path / "out")["met"]


def test_each_board_gets_its_own_folder(build, tmp_path, monkeypatch):
    monkeypatch.setattr("trtq.verbs.build.open_device", lambda url: trtq.devices.open_device())
    report = build(target_ms=20, device=["ssh://me@orin", "ssh://nano:2222"])
    assert report["met"]
    assert [each["folder"] for each in report["devices"]] == [
        f"{tmp_path}/out/{n}" for n in ("orin", "nano-2222")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what to aim for"),
        ({"target_ms": 0}, "above 0"),
        ({"target_ms": float("nan")}, "above 0"),
        ({"target_ms": 1, "speedup": 2}, "not both"),
        ({"target_ms": 1, "percentile": 99.999}, "at most 99.99"),
        ({"target_ms": 1, "metric": "top1"}, "go together"),
        ({"target_ms": 1, "metric": "top1", "max_drop": 0}, "needs a label"),
        ({"target_ms": 1, "metric": "absent.py:f", "max_drop": 0}, "neither top1"),
        ({"target_ms": 1, "arch": "sm89"}, "needs --plan"),
        ({"target_ms": 1, "keep": "nothing*=fp16"}, "matches no layer"),
        ({"target_ms": 1, "keep": "Conv0"}, "PATTERN=fp16"),
        ({"target_ms": 1, "mode": "implicit"}, "no calibrators"),
        ({"target_ms": 1, "dla": 0}, "TensorRT"),
    ],
)
def test_bad_options_are_refused_before_any_timing(build, script, tmp_path, options, message):
    with pytest.raises(trtq.InputError, match=message):
        build(**options)
    assert not script.timed and not (tmp_path / "out").exists()
