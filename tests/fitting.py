"""The small models of graphs.py, loaded as the verbs load them."""

import tempfile
from pathlib import Path

from tests import graphs
from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.load import load_inputs
from trtq.recipe.fitter import Fitter
from trtq.recipe.settings import FitSettings
from trtq.runtime.cpu.backend import CpuBackend
from trtq.runtime.values import DeviceInfo

TARGETS = {
    "qdq": Target.named("tensorrt-10.3"),
    "rtx": Target.named("tensorrt-rtx"),
    "cpu": Target.of(CpuBackend().info),
    "cpu-without-vnni": Target.of(DeviceInfo("onnxruntime", "1", "CPU", narrow_sums=True)),
    "implicit": Target.of(
        DeviceInfo("tensorrt", "10.3.0", "Orin", weak_typing=True, calibrator=True), "implicit"
    ),
}
MODELS = {
    "resnet": (graphs.resnet, graphs.images),
    "mobile": (graphs.mobile, graphs.images),
    "transformer": (graphs.transformer, graphs.sentences),
    "detector": (graphs.detector, lambda count=48, seed=0: graphs.images(count, 32, seed)),
}


def fitter_for(folder, model, samples=None, target="qdq", **settings):
    if isinstance(model, str):
        model, samples = (make() for make in MODELS[model])
    inputs = load_inputs(*graphs.save(Path(tempfile.mkdtemp(dir=folder)), model, samples))
    graph = Graph.load(inputs.model, inputs.split.fit)
    return Fitter(graph, inputs.split, TARGETS[target], FitSettings(**settings))


def all_int8(fitter, rest="fp32"):
    return Plan.of(fitter.graph, rest, fitter.graph.layer)


def unseen(name):
    return MODELS[name][1](count=1 if name == "detector" else 32, seed=1)


def written(fitter, fitted, folder):
    return fitter.write(fitted, Path(tempfile.mkdtemp(dir=folder), "quantized.onnx"))
