"""A build's report: report.json, which the table and the page are drawn from."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any, Iterator

import trtq
from trtq.runtime import result
from trtq.runtime.values import Timing
from trtq.search.layer_times import layer_times
from trtq.verbs.building.decision import Decision, Final
from trtq.verbs.building.measuring import budget_ms
from trtq.verbs.building.verdict import both_sides, verdict, warnings


def summarize(decision: Decision, final: Final) -> dict[str, Any]:
    request, info, subject = decision.request, decision.bench.info, decision.bench.subject
    processor = "CPU" if decision.bench.target.on_cpu else "GPU" if request.dla is None else "DLA"
    plans = list(_plans(decision, final))
    sides, searched = both_sides(decision, final), decision.measurer
    report = {
        "format": result.FORMAT,
        "met": final.met,
        "verdict": verdict(decision, final),
        "warnings": list(warnings(decision, final)),
        "backend": info.backend,
        "device": {
            "name": info.name,
            "processor": processor,
            "version": info.version,
            "arch": info.arch,
            "power_mode": info.power_mode,
        },
        "target_ms": final.target_ms,
        "target_speedup": request.speedup,
        "percentile": request.percentile,
        "batch": subject.workload.batch,
        "shapes": {name: usual for name, (_, usual, _) in subject.workload.shapes.items()},
        "shape_varies": any(low[1:] != high[1:] for low, _, high in subject.workload.shapes.values()),
        "rate": request.rate,
        "copies": not request.no_copies,
        **_speed(decision, final.timing),
        **_accuracy(decision, final),
        "trade_off": sides and dict(zip(("within_error", "within_budget"), map(_side, sides))),
        "search": None if request.plan else request.search,
        "sensitivity": request.measure if decision.problem.sensitivity else None,
        "effort": final.built.effort,
        "mode": "implicit" if decision.bench.target.implicit else "qdq",
        "fp32_islands": final.built.islands,
        "builds": len(plans) or 1,
        "confirmations": len(decision.confirmed) if plans else 0,
        "allowed_relative": searched.trials.allowed if searched and request.has_budget else None,
        "layers": list(_layers(decision, final)),
        "plans": plans,
        "engine_sha256": final.built.engine.sha256,
        "version": trtq.__version__,
    }
    # JSON has no infinity: an error that is not finite becomes null.
    return json.loads(json.dumps(report), parse_constant=lambda _: None)


def _speed(decision: Decision, timing: Timing | None) -> dict[str, Any]:
    baseline_ms = timing and (timing.baseline or timing).value_ms
    other = timing and timing.other_way
    return {
        "latency_ms": timing and dict(timing.latency_ms),
        "value_ms": timing and timing.value_ms,
        "bound_ms": timing and timing.bound_ms,
        "compute_ms": timing and timing.compute_ms,
        "other_way": other and {"rate": other.rate, "value_ms": other.value_ms, "bound_ms": other.bound_ms},
        "baseline_ms": baseline_ms,
        "baseline_precision": decision.baseline and decision.baseline.plan.rest,
        "speedup": timing and baseline_ms and baseline_ms / timing.value_ms,
        "samples_ms": [round(ms, 4) for ms in timing.samples_ms] if timing else [],
        "state": dict(timing.state) if timing else {},
    }


def _accuracy(decision: Decision, final: Final) -> dict[str, Any]:
    quality, accuracy = final.quality, final.quality.accuracy
    return {
        "error": accuracy.error,
        "error_source": "measured" if decision.bench.info.can_run else "simulated",
        "max_error": quality.limit,
        "check_samples": len(decision.bench.subject.inputs.split.check),
        "output_errors": dict(accuracy.outputs),
        "top1": accuracy.top1,
        "detections": accuracy.detections and accuracy.detections.to_dict(),
        "metric": quality.score and asdict(quality.score),
    }


def _side(final: Final) -> dict[str, Any]:
    return {
        "value_ms": final.timing and final.timing.value_ms,
        "error": final.quality.accuracy.error,
        "int8_layers": len(final.built.plan.int8),
    }


def _layers(decision: Decision, final: Final) -> Iterator[dict[str, Any]]:
    layers, engine = decision.problem.layers, final.built.engine

    def times(of: Final | None) -> dict[str, float]:
        timing = of.timing if of else None
        if timing is None or not timing.profile:
            return {}
        mapped = layer_times(layers, [(kernel.nodes, kernel.ms) for kernel in timing.profile])
        return {name: share * timing.compute_ms for name, share in mapped.share.items()}

    now, before = times(final), times(decision.float_final)
    on_gpu = None if decision.request.dla is None else engine.on_gpu([layer.name for layer in layers])
    for layer in layers:
        precision = final.built.plan.layers[layer.name]
        yield {
            "name": layer.name,
            "kind": layer.kind,
            "precision": precision,
            "built": engine.precision_of(layer.name),
            "on_dla": None if on_gpu is None else layer.name not in on_gpu,
            "macs": layer.macs,
            "sensitivity": decision.problem.sensitivity.get(layer.name),
            "ms": now.get(layer.name),
            "float_ms": before.get(layer.name),
            "why_float": None if precision == "int8" else decision.choices.why_float(layer.name),
        }


def _plans(decision: Decision, final: Final) -> Iterator[dict[str, Any]]:
    if decision.measurer is None:
        return
    trials = decision.measurer.trials
    for int8, measured in trials.measured.items():
        record = decision.measurer.records[int8]
        if budget_ms(decision.request, record.timing) is None:
            outcome = "timed"
        elif measured.load > 1:
            outcome = "over the budget"
        else:
            outcome = (
                "within the budget" if trials.clears(int8) else "within the budget by less than the noise"
            )
        yield {
            "int8_layers": len(int8),
            "ms": record.timing.value_ms,
            "relative": measured.relative,
            "error": record.error,
            "chosen": int8 == final.built.plan.int8,
            "outcome": outcome,
        }
    for int8, reason in trials.failed.items():
        unknown = dict.fromkeys(("ms", "relative", "error"))
        yield {"int8_layers": len(int8), **unknown, "chosen": False, "outcome": f"did not build: {reason}"}
