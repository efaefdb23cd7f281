import json
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import trtq
from tests import bindings, graphs
from tests.board.results import edit_report, write_result
from trtq.cli import main
from trtq.devices.subject import Subject
from trtq.report.validate import render
from trtq.runtime import result
from trtq.runtime.arrays import read_batches, write_batches


def validate(*arguments):
    return CliRunner().invoke(main, ["validate", *map(str, arguments)])


def outcomes(report):
    return {check["name"]: check["passed"] for check in report["checks"]}


def test_a_result_is_held_to_its_own_terms_in_a_paced_soak(folder):
    edit_report(folder, lambda report: report["terms"]["timing"].update(rate=200, percentile=90))
    ran = validate(folder, "--duration", 0.5, "--json")
    report = json.loads(ran.stdout)
    assert ran.exit_code == 0
    assert outcomes(report) == {"latency": True, "soak": True, "outputs": True}
    assert (report["target_ms"], report["percentile"]) == (5000, 90)
    assert report["runs"] <= 102
    assert "CPU latency" in render(report)
    assert "Drift" in render(report)


def test_misses_exit_3_and_fail_in_junit(folder, tmp_path):
    doubled = [{k: 2 * v for k, v in batch.items()} for batch in read_batches(folder / result.OUTPUTS)]
    write_batches(folder / result.OUTPUTS, doubled)
    fast = dict.fromkeys(("p50", "p90", "p95", "p99"), 1e-6)
    edit_report(folder, lambda report: report.update(latency_ms=fast, error=0.0))
    junit = tmp_path / "reports/junit.xml"
    ran = validate(folder, "--target-ms", 1e-6, "--runs", 59, "--baseline", folder, "--junit", junit)
    assert ran.exit_code == 3
    assert "FAIL  outputs: the error is 0.5" in ran.stdout
    cases = ElementTree.parse(junit).findall("testsuite/testcase[failure]")
    assert [case.get("name") for case in cases] == [
        "latency",
        "outputs",
        "latency regression",
        "output regression",
    ]
    assert cases[0].get("classname") == str(folder)


def test_a_file_from_elsewhere_is_judged_on_the_users_arrays(tmp_path):
    samples = graphs.images(5, size=8)
    model = graphs.resnet(width=16, size=8, batch=2)
    path, inputs = graphs.save(tmp_path, model, samples)
    expected = graphs.run(graphs.resnet(width=16, size=8), samples)[0]
    np.savez(tmp_path / "outputs.npz", **{model.graph.output[0].name: expected})
    report = trtq.validate(path, inputs=inputs, references=tmp_path / "outputs.npz", runs=59)
    assert outcomes(report) == {"outputs": True}
    assert report["error"] < 1e-4


def test_a_file_alone_is_timed_on_made_up_inputs_and_passes_nothing(tmp_path):
    onnx.save(graphs.transformer(blocks=1), tmp_path / "text.onnx")
    report = trtq.validate(tmp_path / "text.onnx", runs=59)
    assert report["met"] is None
    assert "made up" in report["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target-ms", "nan"], "above 0"),
        (["--duration", "-1"], "above 0"),
        (["--percentile", "100"], "at most 99.99"),
        (["--runs", "99", "--duration", "1"], "not both"),
        (["--tolerance", "0.2"], "--baseline"),
        (["--baseline", "absent.json"], "Cannot read"),
        (["--references", "absent.npz"], "needs the --inputs"),
        (["--inputs", __file__], "numpy.savez"),
        (["--junit", "."], "is a folder"),
        (["--backend", "tensorrt"], "was built for onnxruntime"),
    ],
)
def test_bad_options_exit_2(folder, arguments, message):
    ran = validate(folder, *arguments)
    assert ran.exit_code == 2
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (result.MODEL, b"another model", "hash differs"),
        (result.MODEL, None, "is missing"),
        (result.REPORT, None, "has no report.json"),
        (result.REPORT, b"{", "not valid JSON"),
        (result.REPORT, b"[]", "not a report"),
        (result.REPORT, b'{"format": 2}', "Upgrade trtq"),
        (result.REPORT, b'{"format": 1, "terms": {"device": 1}}', "damaged"),
    ],
)
def test_a_damaged_result_is_refused(folder, name, content, message):
    (folder / name).unlink()
    if content:
        (folder / name).write_bytes(content)
    with pytest.raises(trtq.InputError, match=message):
        trtq.validate(folder)


def test_tensorrt_engines_through_the_stand_ins(tmp_path, monkeypatch):
    ours = list(sys.path)
    monkeypatch.setattr(sys, "path", bindings.search_path("10.3.0") + ours)
    folder = write_result(tmp_path / "result", "tensorrt")
    edit_report(folder, lambda report: report["terms"].update(max_error=1e-4))
    assert outcomes(trtq.validate(folder, runs=59)) == {"latency": True, "outputs": True}
    bare = trtq.validate(folder / result.ENGINE, runs=59, target_ms=1)
    assert (bare["backend"], bare["compute_ms"], bare["met"]) == ("tensorrt", pytest.approx(2), False)
    assert "with copies" in render(bare)
    assert "tensorrt 10.3.0 works, with Q/DQ, --mode implicit" in trtq.doctor()["findings"][0]["detail"]

    monkeypatch.setattr(sys, "path", bindings.search_path("8.6.1") + ours)
    with pytest.raises(trtq.InputError, match=r"was tensorrt 10\.3\.0 and is tensorrt 8\.6\.1"):
        trtq.validate(folder)


@pytest.mark.parametrize("prefix", [b"", b'\x0e\0\0\0{"stride": 32}'])
def test_ultralytics_metadata_is_left_out(tmp_path, prefix):
    (tmp_path / "yolo.engine").write_bytes(prefix + b"ftrt and the rest")
    assert Subject.find(tmp_path / "yolo.engine").file.read_bytes() == b"ftrt and the rest"


def test_only_another_builds_selections_are_compared_in_any_order(folder):
    def judged(references_from):
        edit_report(folder, lambda report: report["terms"].update(references_from=references_from))
        report = trtq.validate(folder, runs=59)
        return outcomes(report)["outputs"], "in any order" in render(report)

    batches = list(read_batches(folder / result.OUTPUTS))
    write_batches(folder / result.OUTPUTS, ({k: v[:, ::-1] for k, v in batch.items()} for batch in batches))
    assert judged(result.Result.read(folder).terms.engine.sha256) == (False, False)
    assert judged("0" * 64) == (True, True)


def test_a_result_without_references_is_timed_and_says_so(folder):
    write_batches(folder / result.OUTPUTS, [{}] * 3)
    report = trtq.validate(folder, runs=59)
    assert outcomes(report) == {"latency": True}
    assert "outputs were not checked" in render(report)
