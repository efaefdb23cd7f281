"""One tool on one model, as a process of its own: its time, its peak memory and its file's error."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scoring

CHECKS = 256  # of a model's eval.npz
PEERS = ["modelopt-entropy", "modelopt-max", "onnxruntime-minmax", "onnxruntime-percentile"]
# Each of trtq's runs adds one step to the run before it.
STEPS = {
    "ranges": "--effort fast --skip equalize --skip shift --skip feedback --skip bias",
    "equalize": "--effort fast --skip shift --skip feedback --skip bias",
    "shift": "--effort fast --skip feedback --skip bias",
    "feedback": "--effort fast --skip bias",
    "fast": "--effort fast",
    "learn-scales": "--effort full --skip learn-rounding",
    "full": "--effort full",
}
UNSCORED = ["float-passes", "calibrate"]
TRTQ = [sys.executable, "-m", "trtq"]
PEER = Path(__file__).with_name("peer.py")


def command(run: str, folder: Path, output: Path, peers_python: str) -> list:
    model, calib = folder / "model.onnx", folder / "calib.npz"
    if run == "calibrate":
        return [*TRTQ, run, model, "--calib", calib, "-o", output.with_suffix(".cache")]
    if run in STEPS:
        options = ["--all-layers", "--float", "fp32", *STEPS[run].split()]
        return [*TRTQ, "quantize", model, "--calib", calib, "-o", output, *options]
    return [
        peers_python if run.startswith(("modelopt", "nncf")) else sys.executable,
        PEER,
        run,
        model,
        calib,
        output,
    ]


def execute(words: list, log: Path, cache: Path) -> dict:
    """Through GNU time, since a child of this process would start with this process's peak."""
    usage, start = log.with_suffix(".usage"), time.perf_counter()
    with log.open("w") as file:
        done = subprocess.run(
            ["time", "--quiet", "--format=%M", f"--output={usage}", *words],
            stdout=file,
            stderr=file,
            env={**os.environ, "TRTQ_CACHE": str(cache)},
        )
    seconds = time.perf_counter() - start
    return {"failed": done.returncode != 0, "seconds": seconds, "peak_gb": int(usage.read_text()) / 2**20}


def run_parts(parts: list, description: str, *folders: str) -> None:
    """A script's main: each chosen part gets the folders from the command line, and a scratch one."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    for folder in folders:
        parser.add_argument(folder, type=Path)
    parser.add_argument("--parts", nargs="+", choices=by_name, default=list(by_name))
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as scratch:
            by_name[name](options, Path(scratch))


def measure(run: str, folder: Path, work: Path, peers_python: str) -> dict:
    output, record = work / f"{run}.onnx", work / f"{run}.json"
    if record.exists():
        return json.loads(record.read_text())
    # The runs whose times are reported start from an empty cache.
    with tempfile.TemporaryDirectory(dir=work) as empty:
        cache = Path(empty) if run in ("calibrate", "fast", "full") else work / "cache"
        result = execute(command(run, folder, output, peers_python), work / f"{run}.log", cache)
    if not (result["failed"] or run in UNSCORED):
        samples = {name: array[:CHECKS] for name, array in np.load(folder / "eval.npz").items()}
        if not (work / "fp32.npy").exists():
            np.save(work / "fp32.npy", scoring.outputs(folder / "model.onnx", samples))
        result |= scoring.scores(np.load(work / "fp32.npy"), scoring.outputs(output, samples), samples)
        result["int8_share"] = scoring.int8_share(output)
    record.write_text(json.dumps(result))
    return result
