"""What `trtq inspect` prints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from trtq.report import build, validate
from trtq.report.tables import listing, pairs

_MOST_RANGES = 20


def render(report: dict[str, Any]) -> Group:
    if "met" in report:
        layers = (
            (layer["name"], layer["precision"], layer.get("why_float") or "") for layer in report["layers"]
        )
        return Group(listing(("Layer", "Precision", "Left in float because"), layers), _outcome(report))
    return Group(*(part for section in _sections(report) for part in (section, "")))


def _outcome(report: dict[str, Any]) -> RenderableType:
    """A result comes from `build`, or from a pack, which may not have timed it."""
    if "folder" in report:
        return build.render(report)
    return validate.render(report) if "checks" in report else ""


def _sections(report: dict[str, Any]) -> Iterator[RenderableType]:
    ends = [
        (
            kind.title()[:-1],
            f"{end['name']} {end['dtype']} [{', '.join(str(dim or '?') for dim in end['shape'])}]",
        )
        for kind in ("inputs", "outputs")
        for end in report[kind]
    ]
    operators = ", ".join(f"{count} {name}" for name, count in report["operators"].items())
    yield pairs([*ends, ("Scored on", ", ".join(report["scored"])), ("Operators", operators)])
    total = max(sum(layer["macs"] for layer in report["layers"]), 1)
    yield listing(
        ("Layer", "Block", "Weight", "Work", f"INT8 on {report['target']}"),
        (
            (x["name"], x["block"], "x".join(map(str, x["weight"])), f"{x['macs'] / total:.1%}", _verdict(x))
            for x in report["layers"]
        ),
    )
    yield from _fp16(report)
    if "cache" in report:
        yield from _cache(report["cache"])


def _verdict(layer: dict[str, Any]) -> str:
    return f"no: {layer['why_float']}" if layer["why_float"] else "yes"


def _fp16(report: dict[str, Any]) -> Iterator[RenderableType]:
    if "fp16_risks" not in report:
        yield "Add --calib to see which tensors are at risk in FP16."
        return
    rows = [(x["tensor"], " to ".join(map(_number, x["range"])), x["remedy"]) for x in report["fp16_risks"]]
    yield listing(("At risk in FP16", "Range", "Remedy"), rows) if rows else "No tensor is at risk in FP16."
    if report["kept_fp32"]:
        yield listing(("Kept in FP32", "Why"), report["kept_fp32"].items())


def _cache(cache: dict[str, Any]) -> Iterator[RenderableType]:
    yield (
        f"The cache ({cache['algorithm']}, TensorRT {cache['version']}) shares {len(cache['ranges'])} "
        f"tensors with the model, lacks {len(cache['only_ours'])} and has {len(cache['only_theirs'])} others."
    )
    rows = ((x["tensor"], _number(x["theirs"]), _number(x["ours"])) for x in cache["ranges"][:_MOST_RANGES])
    yield listing(("Largest differences", "Its range", "Ours"), rows)


def _number(value: float | None) -> str:
    return "infinite" if value is None else f"{value:.4g}"
