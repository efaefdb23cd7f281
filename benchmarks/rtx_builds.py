"""Build each model's fastest plan with TensorRT-RTX, and read the builder's log. Nothing is run.

python benchmarks/rtx_builds.py ZOO [MODEL ...]
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from runs import PEER
from tables import row, table

from trtq import BuildError
from trtq.devices import open_device
from trtq.graph.eligibility import why_float
from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.load import load_inputs
from trtq.recipe.fitter import Fitter
from trtq.recipe.settings import FitSettings
from trtq.runtime.values import BuildSettings, Engine

TARGET = Target.named("tensorrt-rtx")
MAX_RANGES = FitSettings(ranges="max", skip=("equalize", "shift"))
ARCHES = ("sm89", "sm86")


def build(file: Path, shapes: dict, arch: str) -> Engine | None:
    try:
        with open_device(None) as device:
            return device.build(file, BuildSettings(TARGET.backend, shapes, strongly_typed=True, arch=arch))
    except BuildError as error:
        if file.stem != "theirs":
            raise
        print(f"ModelOpt's file does not build: {error}", file=sys.stderr)
        return None


def size(engine: Engine | None) -> str:
    if engine is None:
        return "fails"
    return f"{len(engine.layers)}, {sum(layer.bytes_moved for layer in engine.layers) / 1e6:.0f}"


def compare(folder: Path, scratch: Path, peers_python: str | None) -> None:
    model, calib = folder / "model.onnx", folder / "calib.npz"
    inputs = load_inputs(model, calib)
    # Operators decide the kernels, and the statistics of a few samples give all that fitting can add.
    split = replace(inputs.split, fit=inputs.split.fit.take(8), select=inputs.split.select.take(2))
    graph = Graph.load(inputs.model, split.fit)

    def write(name: str, plan: Plan, settings: FitSettings) -> Path:
        fitter = Fitter(graph, split, TARGET, settings)
        return fitter.write(fitter.fit(plan, "plain"), scratch / f"{name}.onnx").path

    plan = Plan.of(graph, "fp16", (x.name for x in graph.layers if not why_float(graph, x, TARGET)))
    files = [
        write("ours", plan, FitSettings()),
        write("bare", plan, MAX_RANGES),
        write("half", Plan.of(graph, "fp16"), MAX_RANGES),
        theirs := scratch / "theirs.onnx",
    ]
    if peers_python:
        subprocess.run([peers_python, PEER, "modelopt-engine", model, calib, theirs], capture_output=True)
    share = sum(graph.layer[name].macs for name in plan.int8) / sum(layer.macs for layer in graph.layers)
    for arch in ARCHES:
        engines = [build(file, inputs.shapes(), arch) for file in files if file.exists()]
        ours, _, half = engines[:3]
        built = sum(ours.precision_of(name) == "int8" for name in plan.int8)
        fused = "{} of {}".format(*(sum(x.fused_attention for x in each.layers) for each in (ours, half)))
        row(folder.name, arch, f"{share:.1%}", f"{built} of {len(plan.int8)}", fused, *map(size, engines))


def main(zoo: Path, models: list[str], peers_python: str | None = None) -> None:
    print("\nEngines from TensorRT-RTX. The last four columns give kernels, and MB moved.")
    sizes = "trtq", "With max ranges alone", "FP16", "ModelOpt"
    table("Model", "GPU", "Work in INT8", "Built as INT8", "Attention fused", *sizes)
    for name in models:
        with tempfile.TemporaryDirectory() as scratch:
            compare(zoo / name, Path(scratch), peers_python)


if __name__ == "__main__":
    zoo = Path(sys.argv[1])
    main(zoo, sys.argv[2:] or sorted(path.name for path in zoo.iterdir()))
