"""Write a quantized ONNX file for TensorRT, with no runtime needed."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.load import PreprocessOption, load_inputs
from trtq.inputs.slots import ShapeOption
from trtq.recipe.fitter import Fitter
from trtq.recipe.settings import EFFORTS, FitSettings, check_choice
from trtq.report.handoff import precision_flags
from trtq.runtime.detector import Detector
from trtq.runtime.errors import InputError
from trtq.runtime.validation.options import MAX_ERROR
from trtq.runtime.values import Accuracy, BuildSettings
from trtq.search.problem import Choice
from trtq.search.sensitivity import sensitivities
from trtq.search.untimed import plans_within
from trtq.verbs.building.choices import Choices
from trtq.verbs.inspect import describe_layers, describe_risks
from trtq.verbs.keywords import check_keywords
from trtq.verbs.output_file import check_writable, replacing

logger = logging.getLogger(__name__)

FORMAT = 1
_DETECTOR_SAMPLES = 128


def quantize(
    model: Any,
    calib: Any = None,
    *,
    output: str | Path,
    eval: Any = None,
    shape: ShapeOption = None,
    preprocess: PreprocessOption = None,
    precision: str = "int8",
    float_type: str | None = None,
    effort: str = "full",
    all_layers: bool = False,
    target: str = "tensorrt-10.3",
    plan: str | Path | None = None,
    max_error: float | None = None,
    keep: Sequence[str] = (),
    detector: str | None = None,
    **fitting: Any,
) -> dict[str, Any]:
    """Write `output` and return a report. `fitting` takes the fields of `FitSettings`.

    A file that misses the error limit is written as NAME.closest.onnx instead, and `within_limit` is false.
    """
    check_keywords(quantize, fitting, FitSettings)
    _check_options(precision, float_type, effort, all_layers, plan, max_error, keep)
    float_type = float_type or "fp16"
    settings, runtime, path = FitSettings(**fitting), Target.named(target), Path(output)
    layout = Detector.parse(detector) if detector else None
    limit = None if all_layers else max_error or MAX_ERROR
    check_writable(path, model, calib, eval, plan)
    inputs = load_inputs(model, calib, eval, preprocess=preprocess, shape=shape)
    graph = Graph.load(inputs.model, inputs.split.fit)
    fitter, choices = Fitter(graph, inputs.split, runtime, settings), Choices.of(graph, runtime, keep)

    if plan:
        plans = iter([Plan.read(Path(plan), graph)])
    elif limit is None or precision == "fp16":
        lowered = graph.layer.keys() - choices.kept.keys() if all_layers else set()
        plans = iter([choices.plan(frozenset(lowered), float_type)])
    else:
        plans = _plans_within(fitter, choices, float_type, limit, layout)
    for chosen in plans:
        fitted = fitter.fit(chosen, effort)
        accuracy = fitter.error(fitted, inputs.split.check, layout)
        if passed := accuracy.within(limit) if limit else math.isfinite(accuracy.error):
            break
        logger.info(f"With {len(chosen.int8)} layers in INT8 the check fails: error {accuracy.error:.3g}.")

    path = path if passed else path.with_suffix(f".closest{path.suffix}")
    with replacing(path) as draft:
        built_with = BuildSettings(runtime.backend, **fitter.write(fitted, draft).settings)
    layers = describe_layers(graph, runtime)
    for layer in layers:
        layer["precision"] = chosen.layers[layer["name"]]
        fallback = None if plan or precision == "fp16" else "the error limit"
        layer["why_float"] = (
            None if layer["name"] in chosen.int8 else choices.why_float(layer["name"]) or fallback
        )
    return {
        "format": FORMAT,
        "output": str(path),
        "target": target,
        "within_limit": passed,
        "max_error": limit,
        **_describe_accuracy(accuracy, len(inputs.split.check)),
        "int8_share": sum(x["macs"] for x in layers if x["precision"] == "int8")
        / max(sum(x["macs"] for x in layers), 1),
        "steps": list(fitted.recipe.steps),
        "fp16_by_flags": built_with.fp16,
        "trtexec_flags": list(precision_flags(built_with, runtime.weak_typing)),
        "layers": layers,
        **(describe_risks(fitter.for_fp16) if chosen.has_fp16 else {}),
    }


def _check_options(
    precision: str,
    float_type: str | None,
    effort: str,
    all_layers: bool,
    plan: Any,
    max_error: float | None,
    keep: Any,
) -> None:
    check_choice("precision", precision, ("int8", "fp16"))
    check_choice("float", float_type or "fp16", ("fp16", "fp32"))
    check_choice("effort", effort, EFFORTS)
    if max_error is not None and not 0 < max_error < math.inf:
        raise InputError(f"--max-error is {max_error}. Give a number above 0, such as {MAX_ERROR}.")
    half = precision == "fp16"
    for clash, options in (
        (half and float_type == "fp32", "--precision fp16 and --float fp32"),
        (half and all_layers, "--precision fp16 and --all-layers"),
        (all_layers and max_error, "--all-layers and --max-error"),
        (plan and (half or all_layers or keep or float_type), "--plan and another choice of precisions"),
    ):
        if clash:
            raise InputError(f"{options} contradict each other. Give one of them.")


def _plans_within(
    fitter: Fitter, choices: Choices, rest: str, limit: float, detector: Detector | None
) -> Iterator[Plan]:
    problem, split = choices.problem(), fitter.split
    problem = replace(problem, sensitivity=sensitivities(fitter, problem.everything, rest=rest))

    def trial(int8: Choice) -> Accuracy:
        fitted = fitter.fit(choices.plan(int8, rest), "fast")
        accuracy = fitter.error(fitted, split.select, detector)
        if accuracy.detections is not None:
            # A few photos hold too few detections to tell 95% by.
            more = split.select.only([*split.select.entries, *split.fit.entries][:_DETECTOR_SAMPLES])
            accuracy = replace(accuracy, detections=fitter.error(fitted, more, detector).detections)
        logger.info(
            f"{len(int8)} of {len(problem.layers)} layers in INT8: simulated error {accuracy.error:.3g}."
        )
        return accuracy

    return (choices.plan(int8, rest) for int8 in plans_within(problem, trial, limit))


def _describe_accuracy(accuracy: Accuracy, samples: int) -> dict[str, Any]:
    return {
        "error": accuracy.error if math.isfinite(accuracy.error) else None,
        "error_simulated": True,
        "check_samples": samples,
        "top1": accuracy.top1,
        "detections": accuracy.detections and accuracy.detections.to_dict(),
    }
