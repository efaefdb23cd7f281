import errno
import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.verbs.scripted_device import Script, builder
from trtq import InputError, validate
from trtq.runtime import result
from trtq.verbs.building.destination import Destination, file_hashes
from trtq.verbs.building.request import Request


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


@pytest.fixture
def build(tmp_path, script):
    return builder(tmp_path)


def deliver(folder, files, plan=None, met=False):
    with Destination(folder, plan).receiving() as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)
        (draft / "report.json").write_text(json.dumps({"met": met, result.FILES: file_hashes(draft)}))


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "report.json")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_new_result_replaces_the_old_one_and_nothing_of_the_users(tmp_path):
    deliver(tmp_path, {"model.onnx": "old", "model.engine": "old", "references/0.npy": "old"})
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "references/mine.npy").write_text("mine")
    deliver(tmp_path, {"model.onnx": "new"})
    assert contents(tmp_path) == {"model.onnx": "new", "notes.txt": "mine", "references/mine.npy": "mine"}


@pytest.mark.parametrize("name", ["model.onnx", "report.json", "plan.json"])
def test_a_users_file_in_the_way_is_found_before_any_work(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        Destination(tmp_path).check("other.onnx")


def test_an_edited_plan_is_replaced_only_when_it_is_the_one_being_built(tmp_path):
    deliver(tmp_path, {"plan.json": "old"})
    (tmp_path / "plan.json").write_text("edited")
    with pytest.raises(InputError, match="has been changed"):
        deliver(tmp_path, {"plan.json": "new"})
    assert contents(tmp_path) == {"plan.json": "edited"}
    deliver(tmp_path, {"plan.json": "new"}, plan=tmp_path / "plan.json")
    assert contents(tmp_path) == {"plan.json": "new"}


def test_a_result_never_replaces_its_own_input(tmp_path):
    deliver(tmp_path, {"model.onnx": "old"})
    with pytest.raises(InputError, match="its own input"):
        Destination(tmp_path).check(tmp_path / "model.onnx")


def test_a_folder_that_cannot_be_made_is_found_before_any_work(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.raises(InputError, match="Cannot write the result"):
        Destination(tmp_path / "file/out").check("model.onnx")


def test_a_report_cannot_claim_a_file_outside_its_folder(tmp_path):
    (tmp_path / "outside").write_text("mine")
    claimed = {"../outside": file_hashes(tmp_path)["outside"]}
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.json").write_text(json.dumps({result.FILES: claimed}))
    deliver(tmp_path / "out", {"model.onnx": "new"})
    assert (tmp_path / "outside").exists()


def test_a_run_stopped_while_writing_leaves_the_earlier_result(tmp_path):
    deliver(tmp_path, {"model.onnx": "old"})
    with pytest.raises(KeyboardInterrupt), Destination(tmp_path).receiving() as draft:
        (draft / "model.onnx").write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"model.onnx": "old"}


def test_a_run_stopped_while_moving_shows_no_report_and_the_next_one_finishes_the_move(tmp_path, monkeypatch):
    deliver(tmp_path, {"model.onnx": "old", "plan.json": "old"})
    replace = Path.replace

    def stop_at_the_plan(path, to):
        if path.name == "plan.json":
            raise KeyboardInterrupt
        return replace(path, to)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_plan)
        deliver(tmp_path, {"model.onnx": "new", "plan.json": "new"})
    assert not (tmp_path / "report.json").exists()
    Destination(tmp_path).check("other.onnx")
    assert contents(tmp_path) == {"model.onnx": "new", "plan.json": "new"}
    assert (tmp_path / "report.json").exists()


def test_a_success_removes_an_earlier_miss_unless_it_was_built_from_it(build, tmp_path):
    closest = tmp_path / "out/closest"
    assert build(target_ms=1)["met"] is False
    missed = file_hashes(closest)
    assert build(plan=closest / "plan.json")["met"]
    assert file_hashes(closest) == missed
    assert build(target_ms=20)["met"]
    assert not closest.exists()


def test_removing_a_miss_spares_the_users_files_and_those_that_changed(tmp_path):
    closest = tmp_path / "closest"
    deliver(closest, {"model.onnx": "old", "plan.json": "old", "references/inputs/0.npy": "old"})
    (closest / "plan.json").write_text("edited")
    (closest / "notes.txt").write_text("mine")
    (closest / "empty").mkdir()
    Destination(tmp_path).remove_miss()
    assert contents(closest) == {"plan.json": "edited", "notes.txt": "mine"}
    assert {path.name for path in closest.iterdir()} == {"plan.json", "notes.txt", "empty"}


@pytest.mark.parametrize("why", ["an input", "not a miss", "a link"])
def test_a_closest_folder_that_is_not_just_a_stale_miss_stays(tmp_path, why):
    closest = tmp_path / "closest"
    deliver(closest, {"model.onnx.data": "old"}, met=why == "not a miss")
    if why == "a link":
        closest.symlink_to(closest.rename(tmp_path / "elsewhere"))
    Destination(tmp_path, inputs=[closest / "copy.onnx"] if why == "an input" else []).remove_miss()
    assert (closest / "model.onnx.data").exists() and (closest / "report.json").exists()


def users_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


def test_a_users_calibration_cache_stops_only_a_build_that_writes_one(
    build, script, tmp_path, monkeypatch, caplog
):
    mine = users_file(tmp_path / "out/calib.cache")
    assert build(target_ms=8.5, output=tmp_path / "int8")["met"]
    target = Request.target
    monkeypatch.setattr(Request, "target", lambda *arguments: replace(target(*arguments), implicit=True))
    assert build(target_ms=20)["met"] and "If this build chooses INT8" in caplog.text
    assert build(plan=tmp_path / "out/plan.json")["met"]  # all float
    script.timed.clear()
    with pytest.raises(InputError, match=r"would replace .*calib\.cache"):
        build(plan=tmp_path / "int8/plan.json")
    assert not script.timed and mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["closest/plan.json", "closest"])
def test_a_clash_in_closest_is_told_early_and_costs_no_result(build, script, tmp_path, caplog, name):
    mine, told = users_file(tmp_path / "out" / name), []
    script.slowdown = lambda _: told.append("If this build misses" in caplog.text) or 1.0
    assert build(target_ms=20)["met"] and told[0]
    with pytest.raises(InputError, match=r"finished result is in .*closest-2"):
        build(target_ms=1)
    assert json.loads((tmp_path / "out/closest-2/report.json").read_text())["met"] is False
    assert mine.read_text() == "mine"


def test_a_clash_that_arises_during_the_build_costs_no_result(build, script, tmp_path):
    out = tmp_path / "out"
    users_file(out / "result-2/notes.txt")
    script.before_job = lambda kind: kind == "time" and users_file(out / "plan.json")
    with pytest.raises(InputError, match=r"would replace .*plan\.json.*finished result is in .*result-3"):
        build(target_ms=20)
    assert (out / "plan.json").read_text() == "mine"
    assert validate(out / "result-3")["met"]


def test_a_full_disk_names_the_users_folder_and_leaves_no_spare_one(build, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("trtq.verbs.building.delivery.write_handoff", fail)
    with pytest.raises(InputError, match="out: No space left"):
        build(target_ms=20)
    assert not list((tmp_path / "out").iterdir())
