"""Measure the search on the CPU backend, with real timings. Run it on an otherwise idle machine.

    python benchmarks/search.py ZOO [--parts main greedy exhaustive] [--models resnet18 ...]

ZOO is a folder that benchmarks/zoo.py wrote. Every run shares $TRTQ_CACHE, so one that is stopped carries on.
Where no core is left for the system's own work, set ORT_INTRA_OP_NUM_THREADS=1, or that work stalls the runs.

main        --speedup 1.5, checked by plain ONNX Runtime; a budget that float meets; one far out of reach
greedy      three budgets a model: ours, ours with a one-entry profile, and greedy; each result timed again
exhaustive  a model of 8 layers: our choice against the best of all 256 plans
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import scoring
from tables import row, table

import trtq
from trtq.devices import open_device
from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.load import load_inputs
from trtq.recipe.fitter import Fitter
from trtq.recipe.settings import FitSettings
from trtq.runtime.result import INPUTS
from trtq.runtime.values import BuildSettings, DeviceInfo, TimingSettings
from trtq.verbs.building import timings
from trtq.verbs.building.measuring import Measurer

sys.path.append(str(Path(__file__).parents[1]))
from tests import graphs

MODELS = ("resnet18", "mobilenetv3", "deit_tiny", "distilbert")
WAYS = (0.25, 0.5, 0.75)  # from the float time to the fastest
SEARCHES = ("profile", "collapsed", "greedy")
NO_LIMIT = 100.0  # on the error, so that only the budget decides

PLAIN_TIMING = """
import sys, time, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feeds = {name: array[:1] for name, array in numpy.load(sys.argv[2]).items()}
times = []
for _ in range(300):
    started = time.perf_counter()
    session.run(None, feeds)
    times.append(1000 * (time.perf_counter() - started))
print(numpy.percentile(times[50:], [50, 95]).tolist())
"""


def first(path, count):
    return {name: array[:count] for name, array in np.load(path).items()}


def int8_layers(report):
    return sum(layer["precision"] == "int8" for layer in report["layers"])


def builder(folder, out, **usual):
    usual = {"calib": folder / "calib.npz", "effort": "fast", "backend": "onnxruntime", **usual}
    return lambda **options: trtq.build(folder / "model.onnx", **{"output": out, **usual, **options})


def main_job(zoo, models, out):
    table(
        "Model",
        "Budget",
        "Met",
        "Builds",
        "INT8 layers",
        "p50, p95 ms",
        "Plain script",
        "Top-1 kept",
        "Seconds",
    )
    for name in (name for name in models if name in ("resnet18", "distilbert")):
        folder = zoo / name
        for budget in ({"speedup": 1.5}, {"target_ms": 10_000}, {"target_ms": 0.01}):
            started = time.monotonic()
            report = builder(folder, out)(**budget)
            seconds, plain, kept = round(time.monotonic() - started), "", ""
            if "speedup" in budget:
                written = Path(report["folder"], "model.onnx")
                script = [sys.executable, "-c", PLAIN_TIMING, written, folder / "eval.npz"]
                plain = "{:.3g}, {:.3g}".format(*json.loads(subprocess.check_output(script)))
                samples = dict(np.load(folder / "eval.npz"))
                answers = [top1(model, samples) for model in (folder / "model.onnx", written)]
                kept = f"{np.mean(answers[0] == answers[1]):.1%}"
            layers = f"{int8_layers(report)} of {len(report['layers'])}"
            latency = "{p50:.3g}, {p95:.3g}".format(**report["latency_ms"])
            row(name, budget, report["met"], report["builds"], layers, latency, plain, kept, seconds)


def top1(model, samples):
    """With ONNX Runtime's default options, which choose the integer kernels that were timed."""
    session = onnxruntime.InferenceSession(model)
    rows = (
        {name: array[[at]] for name, array in samples.items()}
        for at in range(len(samples[next(iter(samples))]))
    )
    return np.array([session.run(None, feeds)[0].argmax() for feeds in rows])


def one_entry_profile():
    """As TensorRT shows a Transformer. The timings are the same real ones."""
    measure = Measurer._measure

    def collapsed(measurer, int8):
        found = measure(measurer, int8)
        nodes = [node for covered, _ in found.profile for node in covered]
        return replace(found, profile=[(nodes, sum(ms for _, ms in found.profile))])

    return mock.patch.object(Measurer, "_measure", collapsed)


def timed_again(result, floating, report):
    """In a new process: whether the speed-up holds, and whether the milliseconds that it stood for do."""
    with open_device(None) as device:
        engine, baseline = (
            device.build(folder / "model.onnx", BuildSettings("onnxruntime")) for folder in (result, floating)
        )
        timing = device.time(engine, result / INPUTS, TimingSettings(profile=False), baseline)
    budgets = timing.baseline.value_ms / report["target_speedup"], report["target_ms"]
    return [timing.bound_ms <= budget for budget in budgets]


# Speed-ups are ratios within one process, so a machine that drifts need not time its plans anew.
@mock.patch.object(timings, "SAME_SPEED", 2)
def against_greedy(zoo, models, out, ways, checks, searches):
    counted = "Builds", "Confirmations", "INT8 layers"
    table("Model", "Speed-up", "Search", "Met", *counted, "Room", "Error", "Holds again", "In ms too")
    ratios, held, floating = {"profile": [], "collapsed": []}, [], out.with_name("float")
    for name in models:
        build = builder(zoo / name, out, eval=first(zoo / name / "eval.npz", checks), max_error=NO_LIMIT)
        build(target_ms=10_000, output=floating)
        fastest = min(plan["relative"] for plan in build()["plans"] if plan["ms"])
        for way in ways:
            speedup, errors = round(1 / (1 - way * (1 - fastest)), 2), {}
            for search in searches:
                with one_entry_profile() if search == "collapsed" else nullcontext():
                    report = build(speedup=speedup, search="greedy" if search == "greedy" else "profile")
                again = "", ""
                if report["met"]:
                    errors[search], again = report["error"], timed_again(out, floating, report)
                    held.append(again)
                counts = report["builds"], report["confirmations"], int8_layers(report)
                room = f"{1 - report['allowed_relative'] * speedup:.0%}"
                row(name, speedup, search, report["met"], *counts, room, report["error"], *again)
            for search in ratios.keys() & errors.keys() if "greedy" in errors else ():
                ratios[search].append(errors[search] / errors["greedy"])
    print()
    for search, found in ratios.items():
        if found:
            spread = f"mean {np.mean(found):.2f}, most {max(found):.2f}"
            print(f"{search}, error over greedy's in {len(found)} cases: {spread}")
    print("Of {} met results, {} held as speed-ups and {} in ms.".format(len(held), *np.sum(held, axis=0)))


def eight_layers():
    net = graphs.Net()
    x, channels = net.input("image", ["batch", 32, 32, 32]), 32
    for width, stride, spread in zip(
        (64, 64, 96, 96, 128, 160, 128, 192), (1, 1, 2, 1, 1, 2, 1, 1), (0.1, 0.9) * 4
    ):
        x, channels = net.op("Relu", net.conv(x, channels, width, stride=stride, spread=spread)), width
    return net.model(x), {"image": net.random.normal(size=(64, 32, 32, 32)).astype(np.float32)}


def every_plan(model, calib, scratch):
    """Each plan's time over float's and its error, both by ONNX Runtime alone, with plain ranges."""
    inputs = load_inputs(model, calib)
    graph = Graph.load(inputs.model, inputs.split.fit)
    target = Target.of(DeviceInfo("onnxruntime", onnxruntime.__version__, "CPU"))
    fitter = Fitter(graph, inputs.split, target, FitSettings())
    checks = next(inputs.split.check.batches(len(inputs.split.check))).feeds
    feeds = {"image": checks["image"][:1]}
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the two sessions take turns
    floating = onnxruntime.InferenceSession(model, options)
    expected = floating.run(None, checks)[0]

    def seconds(session):
        started = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - started

    names, found = [layer.name for layer in graph.layers], {}
    for flags in itertools.product((False, True), repeat=len(names)):
        plan = Plan.of(graph, "fp32", itertools.compress(names, flags))
        fitter.write(fitter.fit(plan, "plain"), scratch / "plan.onnx")
        session = onnxruntime.InferenceSession(scratch / "plan.onnx", options)
        error = (
            10 ** (-scoring.scores(expected, session.run(None, checks)[0], checks)["db"] / 20)
            if plan.int8
            else 0.0
        )
        found[plan.int8] = statistics.median(seconds(session) / seconds(floating) for _ in range(40)), error
    return found


def against_every_plan(out, ways):
    scratch = out.parent
    model, calib = graphs.save(scratch, *eight_layers())
    plans = every_plan(model, calib, scratch)
    fastest = min(relative for relative, _ in plans.values())
    table("Speed-up", "Met", "Builds", "Room for noise", "Our error", f"Best of {len(plans)}", "Ratio")
    for way in ways:
        speedup = 1 / (1 - way * (1 - fastest))
        report = builder(scratch, out, calib=calib, max_error=NO_LIMIT)(speedup=speedup)
        ours = plans[frozenset(layer["name"] for layer in report["layers"] if layer["precision"] == "int8")][
            1
        ]
        allowed = report["allowed_relative"]
        best = min((error for relative, error in plans.values() if relative <= allowed), default=float("nan"))
        row(speedup, report["met"], report["builds"], f"{1 - allowed * speedup:.0%}", ours, best, ours / best)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parts = ("main", "greedy", "exhaustive")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument(
        "--ways", nargs="+", type=float, default=WAYS, help="budgets, from float (0) to fastest (1)"
    )
    parser.add_argument("--checks", type=int, default=256, help="samples on which errors are compared")
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=SEARCHES)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        if "main" in given.parts:
            main_job(given.zoo, given.models, out)
        if "greedy" in given.parts:
            against_greedy(given.zoo, given.models, out, given.ways, given.checks, given.searches)
        if "exhaustive" in given.parts:
            against_every_plan(out, given.ways)


if __name__ == "__main__":
    main()
