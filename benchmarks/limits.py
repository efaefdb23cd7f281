"""How trtq's own time and memory grow, on the CPU. Run it on an otherwise idle machine; it needs GNU time.

    python benchmarks/limits.py ZOO [--parts samples layers builds]

samples  each command on 128 and 1,280 samples
layers   each command on a made-up Transformer of 4 and 40 blocks
builds   trtq's own time and memory in a build, and in a second one with a new budget
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from runs import TRTQ, execute, run_parts
from tables import row, table

import trtq
from trtq.devices import Device

sys.path.append(str(Path(__file__).parents[1]))
from tests import graphs

COMMANDS = {
    "calibrate": "calibrate",
    "quantize, fast": "quantize --effort fast",
    "quantize, full": "quantize",
    "build, fast": "build --effort fast --speedup 1.1 --max-error 100 --max-builds 3 --backend onnxruntime",
}


def cold(words, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        return execute([*TRTQ, *words, "-o", Path(folder, "out")], scratch / "log", Path(folder, "cache"))


def tenfold(what, small, large, scratch):
    table("Command", "Seconds", f"With ten times the {what}", "Ratio", "GB", "Then", "Ratio")
    for name, words in COMMANDS.items():
        runs = [cold([*words.split(), model, "--calib", calib], scratch) for model, calib in (small, large)]
        cells = ((runs[0][key], runs[1][key], runs[1][key] / runs[0][key]) for key in ("seconds", "peak_gb"))
        missed = " (fails)" if any(run["failed"] for run in runs) else ""
        row(name + missed, *(cell for three in cells for cell in three))


def samples(options, scratch):
    folder = options.zoo / "resnet18"
    photos = np.load(folder / "calib.npz")["image"]
    np.savez(scratch / "more.npz", image=np.concatenate([np.roll(photos, 8 * k, -1) for k in range(10)]))
    model = folder / "model.onnx"
    tenfold("samples", (model, folder / "calib.npz"), (model, scratch / "more.npz"), scratch)


def layers(_, scratch):
    def saved(blocks):
        model = graphs.transformer(width=256, tokens=32, blocks=blocks, spread=0.2)
        return graphs.save(Path(tempfile.mkdtemp(dir=scratch)), model, graphs.sentences(64, tokens=32))

    tenfold("layers", saved(4), saved(40), scratch)


def watched_build(folder, scratch, options):
    """In a process of its own: trtq's seconds, the worker's, trtq's peak, and the most it held at a build."""
    perform, waited, held = Device._perform, [], []

    def watched(device, verb, *arguments, **keywords):
        if verb == "build":
            held.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize())
        started = time.perf_counter()
        value = perform(device, verb, *arguments, **keywords)
        waited.append(time.perf_counter() - started)
        return value

    started, environment = time.perf_counter(), {"TRTQ_CACHE": str(scratch / "cache")}
    with mock.patch.object(Device, "_perform", watched), mock.patch.dict("os.environ", environment):
        usual = {"effort": "fast", "backend": "onnxruntime", "output": scratch / "out"}
        report = trtq.build(folder / "model.onnx", folder / "calib.npz", **usual | options)
    own, peak = (
        time.perf_counter() - started - sum(waited),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    return report["met"], own, sum(waited), f"{own / sum(waited):.0%}", peak / 2**20, max(held) / 2**30


def builds(options, scratch):
    table("Model", "Build", "Met", "Own seconds", "Worker's", "Ratio", "Own peak, GB", "Held at a build, GB")
    cases = [
        ("resnet50", "first", {"speedup": 1.2}),
        ("resnet50", "second", {"speedup": 1.5}),
        ("distilbert", "first", {"speedup": 1.2}),
        ("distilbert", "second", {"speedup": 1.5}),
        ("resnet50", "full, all INT8", {"max_error": 1, "max_builds": 2, "effort": "full"}),
        ("vit_b", "full, all INT8", {"max_error": 1, "max_builds": 2, "effort": "full"}),
    ]
    for name, which, budget in cases:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            row(name, which, *pool.apply(watched_build, (options.zoo / name, scratch, budget)))


if __name__ == "__main__":
    run_parts([samples, layers, builds], __doc__, "zoo")
