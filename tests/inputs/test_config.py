import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.inputs.support import model_taking
from trtq import Preprocess, read_config
from trtq.cli import main
from trtq.cli.input_options import input_options


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def options_of(*arguments, config=None):
    """What a command with the options of `trtq build` receives."""

    @click.group()
    def group():
        pass

    @group.command()
    @input_options
    @click.option("--target-ms", type=float)
    @click.option("--speedup", type=float)
    @click.option("--no-copies", "copies", flag_value=False, default=True)
    @click.option("-o", "--output")
    def build(**values):
        received.update(values)

    @group.command()
    @input_options
    @click.option("--for", "target")
    @click.option("-o", "--output")
    def quantize(**values):
        received.update(values)

    if config is not None:
        Path("trtq.toml").write_bytes(config if isinstance(config, bytes) else config.encode())
    received = {}
    result = CliRunner().invoke(group, arguments, catch_exceptions=False)
    return received or result


def test_the_file_fills_in_and_the_command_line_wins():
    config = (
        '\ufeffmodel = "m.onnx"\r\ncalib = "photos"\r\ntarget-ms = 5\r\nno_copies = true\r\n'
        'for = "tensorrt-rtx"\r\n'
        'mean = [0.5, 0.4, 0.3]\r\nsize = [48, 64]\r\nshape = { tokens = "8..16" }\r\n'
        '[build]\r\noutput = "out"\r\n'
    )
    Path("m.onnx").touch()
    assert options_of("build", "--calib", "x.npz", "--std", "2", config=config) == {
        "model": "m.onnx",
        "calib": "x.npz",
        "eval": None,
        "shape": ("tokens=8..16",),
        "preprocess": Preprocess(mean=(0.5, 0.4, 0.3), std=(2,), size=(48, 64)),
        "target_ms": 5,
        "speedup": None,
        "copies": False,
        "output": "out",
    }
    received = options_of("quantize")
    assert (received["target"], received["output"]) == ("tensorrt-rtx", None)


def test_a_mistyped_model_is_refused_before_torch_is_imported():
    Path("model.onnx").touch()
    command = [sys.executable, "-X", "importtime", "-m", "trtq", "build", "modle.onnx", "--target-ms", "10"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 2
    assert "modle.onnx does not exist. Did you mean 'model.onnx'?" in ran.stderr
    assert "torch" not in ran.stderr


def test_a_budget_replaces_one_of_another_kind():
    received = options_of("build", "--speedup", "2", config="target_ms = 5")
    assert (received["target_ms"], received["speedup"]) == (None, 2)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("models\\m.onnx", "project/models/m.onnx"),
        ("/models/m.onnx", "/models/m.onnx"),
        ("trust:m.pt2", "trust:project/m.pt2"),
        ("hf:owner/name", "hf:owner/name"),
        ("trust:hf:saved", "trust:hf:project/saved"),
    ],
)
def test_paths_start_from_the_file(written, expected):
    Path("project/saved").mkdir(parents=True)
    Path("project/trtq.toml").write_text(f"model = '{written}'")
    assert read_config("project/trtq.toml", "build", {"build": ["model"]}) == {"model": expected}


def test_so_does_the_cache_that_inspect_compares():
    Path("project").mkdir()
    Path("project/trtq.toml").write_text("inspect.cache = 'calib.cache'")
    assert (
        read_config("project/trtq.toml", "inspect", {"inspect": ["cache"]})["cache"] == "project/calib.cache"
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("target_sm = 5", "unknown key 'target_sm'. Did you mean 'target_ms'?"),
        ("[quantize]\nspeedup = 2", "[quantize] has the unknown key 'speedup'"),
        ("target_ms = true", "target_ms cannot be used"),
        ("calib = ['a', 'b']", "calib cannot be used"),
        ("preset = 'coco'", "preset cannot be used"),
        ('calib = "C:\\photos"', "write paths with '/'"),
        ("speedup = 2".encode("utf-16"), "not UTF-8"),
        ("format = 2", "Upgrade trtq"),
    ],
)
def test_a_wrong_file_exits_2(config, message):
    result = options_of("build", config=config)
    assert result.exit_code == 2
    assert "trtq.toml" in result.output
    assert message in result.output


@pytest.mark.parametrize("spec", [["n", 3, "h", "w"], (["n", "tokens"], "int64")])
def test_every_line_that_init_offers_is_a_setting(tmp_path, spec):
    model_taking(tmp_path, **{'x"\nspeedup = [': spec})
    Path("project").mkdir()
    assert CliRunner().invoke(main, ["init", "model.onnx", "-o", "project/trtq.toml"]).exit_code == 0
    path = Path("project/trtq.toml")
    path.write_text(re.sub(r"(?m)^# ([\w.]+ = )", r"\1", path.read_text()))
    context = main.commands["build"].make_context("build", ["--config", str(path)], click.Context(main))
    assert Path(context.params["model"]).resolve() == tmp_path / "model.onnx"
    assert context.params["target_ms"] == 10


def test_init_overwrites_nothing(tmp_path):
    Path("trtq.toml").write_text("mine")
    result = CliRunner().invoke(main, ["init", str(model_taking(tmp_path, x=[1, 2]))])
    assert (result.exit_code, Path("trtq.toml").read_text()) == (2, "mine")
    assert "exists already" in result.output
