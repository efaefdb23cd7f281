"""The bare wheel, installed on a real Python 3.8."""

import json
import os
import shutil
from xml.etree import ElementTree

import onnx
import pytest

from tests import graphs
from tests.board import rig
from trtq.runtime import result


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a command with the wheel on its path."""
    python, scratch = rig.program("bare"), tmp_path_factory.mktemp("wheel")
    built = rig.run(
        rig.program("tools", "hatchling"), "build", "-t", "wheel", "-d", scratch, cwd=rig.REPOSITORY
    )
    assert built.returncode == 0, built.stderr
    (wheel,) = scratch.glob("*.whl")
    (scratch / "model.onnx").touch()
    site = scratch / "site"
    pip = rig.run(
        python, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, wheel
    )
    assert pip.returncode == 0, pip.stderr
    path = os.pathsep.join(map(str, (site / "bin", python.parent, os.environ["PATH"])))
    return lambda name, *arguments: rig.run(
        shutil.which(name, path=path), *arguments, cwd=scratch, PYTHONPATH=str(site)
    )


def test_doctor_and_validate_work(installed, folder):
    examined = json.loads(installed("trtq", "doctor", "--backend", "onnxruntime", "--json").stdout)
    assert examined["ready"]
    assert examined["machine"]["python_version"].startswith("3.8.")
    validated = installed("trtq", "validate", folder, "--runs", 59)
    assert validated.returncode == 0, validated.stderr
    assert "Passed." in validated.stdout


@pytest.mark.parametrize(
    "command",
    [
        "build model.onnx --calib samples.npz --target-ms 10",
        "quantize model.onnx --calib samples.npz -o out.onnx",
        "calibrate model.onnx --calib samples.npz -o calib.cache --trt-version 10.3",
        "inspect model.onnx",
        "init model.onnx",
    ],
)
def test_the_other_commands_name_the_extra(installed, command):
    ran = installed("trtq", *command.split())
    assert ran.returncode == 2
    assert "trtq[build]" in ran.stderr


def test_polygraphy_compares_a_result_with_onnx_runtime(installed, folder, tmp_path):
    onnx.save(graphs.resnet(width=16, size=8, spread=0.1), tmp_path / "other.onnx")
    runners = ("--onnxrt", "--trtq", "--trtq-result", folder, "--input-shapes", "image:[1,3,8,8]")
    same = installed("polygraphy", "run", folder / result.MODEL, "--model-type", "onnx", *runners)
    assert same.returncode == 0, same.stdout + same.stderr
    assert "trtq-runner" in same.stdout
    other = installed("polygraphy", "run", tmp_path / "other.onnx", *runners)
    assert other.returncode == 1
    assert "Difference exceeds tolerance" in other.stdout + other.stderr


def test_pytest_holds_a_budget(installed, folder, tmp_path):
    (tmp_path / "test_model.py").write_text(
        "import sys\n"
        "def test_light(): assert 'numpy' not in sys.modules and 'trtq' not in sys.modules\n"
        f"def test_met(latency_budget): latency_budget({str(folder)!r}, runs=59)\n"
        f"def test_missed(latency_budget): latency_budget({str(folder)!r}, runs=59, target_ms=1e-6)\n"
        "def test_absent(latency_budget): latency_budget('absent')\n"
    )
    installed("pytest", tmp_path / "test_model.py", "--junitxml", tmp_path / "junit.xml")
    cases = ElementTree.parse(tmp_path / "junit.xml").findall("testsuite/testcase")
    failures = {case.get("name"): case.findtext("failure") for case in cases}
    assert failures["test_light"] is None
    assert failures["test_met"] is None
    assert "FAIL  latency" in failures["test_missed"]
    assert "absent does not exist" in failures["test_absent"]
