"""The CPU backend's fastest plan beside ONNX Runtime's own INT8 models. Run it on an otherwise idle machine.

python benchmarks/cpu_latency.py ZOO [MODEL ...]

Where no core is left for the system's own work, set ORT_INTRA_OP_NUM_THREADS=1.
"""

import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import scoring
from onnxruntime import quantization
from peer import Rows
from tables import row, table

import trtq

MODELS = ("resnet18", "mobilenetv3", "deit_tiny", "distilbert")
CHECKS, TURNS, RUNS = 64, 6, 25
WITHIN = 1.1  # of ONNX Runtime's time, as a budget for trtq


def own_models(model: Path, samples: dict[str, np.ndarray], scratch: Path) -> dict[str, Path]:
    """As its manual has them: static for CNNs, dynamic for Transformers, and both after its own clean-up."""
    cleaned, files = scratch / "cleaned.onnx", {way: scratch / f"{way}.onnx" for way in ("static", "dynamic")}
    quantization.quant_pre_process(model, cleaned, skip_symbolic_shape=True)
    quantization.quantize_static(
        cleaned,
        files["static"],
        Rows(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    quantization.quantize_dynamic(cleaned, files["dynamic"], ["MatMul", "Gemm"], per_channel=True)
    return files


def medians(sessions: dict[str, onnxruntime.InferenceSession], feeds: dict) -> dict[str, float]:
    laps = {name: [] for name in sessions}
    for name in list(sessions) * TURNS:
        time.sleep(0.2)  # the threads of the last session spin for a while
        for _ in range(RUNS):
            started = time.perf_counter()
            sessions[name].run(None, feeds)
            laps[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(times) for name, times in laps.items()}


def compare(folder: Path, scratch: Path) -> list[object]:
    model, calib = folder / "model.onnx", folder / "calib.npz"
    checks = {name: array[:CHECKS] for name, array in np.load(folder / "eval.npz").items()}
    files = {"float": model, **own_models(model, dict(np.load(calib)), scratch)}
    sessions = {name: onnxruntime.InferenceSession(file) for name, file in files.items()}

    def build(name: str, **budget: float) -> None:
        options = {"max_error": 100, "effort": "fast", "backend": "onnxruntime", "percentile": 50}
        report = trtq.build(model, calib, output=scratch / name, **options, **budget)
        sessions[name] = onnxruntime.InferenceSession(Path(report["folder"], "model.onnx"))

    def outputs(name: str) -> np.ndarray:
        return np.concatenate([sessions[name].run(None, feeds)[0] for feeds in Rows(checks)])

    ms = medians(sessions, Rows(checks).get_next())
    build("fastest")
    build("budget", speedup=ms["float"] / min(ms["static"], ms["dynamic"]) / WITHIN)
    ms, exact = medians(sessions, Rows(checks).get_next()), outputs("float")
    best, cells = min(ms["static"], ms["dynamic"]), []
    for name in ("static", "dynamic", "fastest", "budget"):
        found = outputs(name)
        db = (
            "exact"
            if np.allclose(found, exact, atol=1e-4)
            else f"{scoring.scores(exact, found, checks)['db']:.1f}"
        )
        cells.append(f"{ms[name] / best:.2f}, {db}")
    return [folder.name, ms["float"], best, *cells]


def main(zoo: Path, models: list[str]) -> None:
    logging.disable(logging.WARNING)
    print("\nOn the CPU. The last four columns give the time over ONNX Runtime's best, and dB.")
    ways = "Its static", "Its dynamic", "trtq's fastest", f"trtq within {WITHIN} times"
    table("Model", "Float, ms", "ONNX Runtime's best, ms", *ways)
    for name in models:
        with tempfile.TemporaryDirectory() as scratch:
            row(*compare(zoo / name, Path(scratch)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(MODELS))
