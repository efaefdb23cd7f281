import json
import subprocess
import sys

import pytest

from tests import graphs
from tests.verbs.scripted_device import Script, builder, small_net, small_samples
from trtq import cache
from trtq.recipe import fitter
from trtq.runtime.cpu.backend import CpuBackend
from trtq.runtime.errors import BuildError
from trtq.verbs.building.bench import Bench


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def search_timings(script):
    return [count for count, settings, _ in script.timed if count and not settings.both_ways]


def test_a_run_stopped_again_and_again_builds_and_times_no_plan_twice(tmp_path, script, monkeypatch):
    build, real_build, built = builder(tmp_path), CpuBackend.build, []

    def counted(backend, model, *arguments):
        built.append(model.read_bytes())
        return real_build(backend, model, *arguments)

    monkeypatch.setattr(CpuBackend, "build", counted)
    fit_fast, fits = fitter.fit_fast, []
    monkeypatch.setattr(fitter, "fit_fast", lambda *arguments: fits.append(1) or fit_fast(*arguments))
    report, stops = None, 0
    while report is None:
        script.jobs.clear()

        def stop(kind, allowed=3 + stops):
            if len(script.jobs) >= allowed:
                raise KeyboardInterrupt

        script.before_job = stop
        try:
            report = build(target_ms=8.5)
        except KeyboardInterrupt:
            stops += 1
            assert not (tmp_path / "out/report.json").exists()
    assert report["met"] and stops >= 4
    assert len(built) == len(set(built))
    assert len(fits) == 1
    assert len(search_timings(script)) == report["builds"] - 1


def test_a_second_run_times_only_float_and_its_final_engine_unless_the_speed_has_changed(tmp_path, script):
    build = builder(tmp_path)
    first = build(target_ms=8.5)
    script.timed.clear()
    assert build(target_ms=8.5)["layers"] == first["layers"]
    assert [count for count, _, _ in script.timed] == [0, 2]

    script.slowdown = lambda settings: 2.0
    assert build(target_ms=17)["met"]
    assert len(search_timings(script)) == first["builds"] - 1


@pytest.mark.parametrize(("target_ms", "int8_layers"), [(10.2, 0), (9, 2)])
def test_timings_kept_from_a_slower_moment_cost_no_accuracy(tmp_path, script, target_ms, int8_layers):
    build, script.slowdown = builder(tmp_path), lambda settings: 1.14
    build(target_ms=10.2)
    script.slowdown = lambda settings: 1.0
    report = build(target_ms=target_ms)
    assert sum(layer["precision"] == "int8" for layer in report["layers"]) == int8_layers


def failing(monkeypatch, when):
    build, failed = Bench.build, []

    def refuse(bench, plan, effort, islands=False):
        if when(plan, effort):
            failed.append(plan)
            raise BuildError("no kernel")
        return build(bench, plan, effort, islands)

    monkeypatch.setattr(Bench, "build", refuse)
    return failed


def test_a_failed_build_is_not_repeated_on_resuming_but_is_by_a_later_run(tmp_path, script, monkeypatch):
    build, failed = builder(tmp_path), failing(monkeypatch, lambda plan, _: len(plan.int8) == 4)

    def stop(kind):
        if failed:
            raise KeyboardInterrupt

    script.before_job = stop
    with pytest.raises(KeyboardInterrupt):
        build(target_ms=9)
    script.before_job = lambda kind: None
    report = build(target_ms=9)
    assert (report["met"], report["plans"][-1]["outcome"], len(failed)) == (
        True,
        "did not build: no kernel",
        1,
    )
    build(target_ms=9)
    assert len(failed) == 2


def test_a_plan_that_does_not_build_once_fitted_gives_way_to_the_next(tmp_path, script, monkeypatch):
    failed = failing(monkeypatch, lambda plan, effort: effort == "fast" and not failed)
    report = builder(tmp_path)(target_ms=9)
    assert report["met"]
    assert {layer["name"] for layer in report["layers"] if layer["precision"] == "int8"} != failed[0].int8
    assert "did not build once fitted" in report["warnings"][0]


def test_a_builder_that_refuses_every_fitted_plan_ends_the_run(tmp_path, script, monkeypatch):
    failed = failing(monkeypatch, lambda plan, effort: effort == "fast")
    with pytest.raises(BuildError, match="no kernel"):
        builder(tmp_path)(target_ms=9)
    assert len(failed) == 3


def test_a_run_killed_in_mid_search_carries_on_from_its_files(tmp_path):
    model, calib = graphs.save(tmp_path, small_net(), small_samples())
    options = ["--calib", calib, "--max-error", "0.5", "--max-builds", "2", "--backend", "onnxruntime"]
    command = [sys.executable, "-m", "trtq", "build", model, *options, "-o", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("Plan 2") for line in first.stderr)
        first.kill()
    assert not (tmp_path / "out/report.json").exists()

    def finished():
        return {path: path.stat().st_ino for path in cache.folder("statistics").glob("*.pt")}

    before = finished()
    subprocess.run(command, check=True, capture_output=True)
    assert before and finished() == before
    assert json.loads((tmp_path / "out/report.json").read_text())["met"]
