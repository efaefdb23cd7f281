"""The files that hand a result to other tools, and the trtexec command that builds it again."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from trtq.report.deepstream import nvinfer_fragment
from trtq.runtime import result
from trtq.runtime.values import ONNXRUNTIME, TENSORRT, BuildSettings, DeviceInfo, Engine
from trtq_calibrators.cache import CalibrationCache, version_number

if TYPE_CHECKING:
    from trtq.inputs.preprocess import Preprocess

REBUILT = "rebuilt.engine"  # not model.engine, whose hash the report holds


def write_handoff(folder: Path, terms: result.Terms, preprocess: Preprocess | None) -> list[str]:
    """Write the files that apply to this result into its folder, and return their names."""
    info, engine = terms.device, terms.engine
    if info.backend == ONNXRUNTIME:
        return []
    files = {result.TRTEXEC: trtexec_script(info, engine).encode()}
    if engine.settings.ranges:
        cache = CalibrationCache(version_number(info.version), engine.settings.ranges)
        files[result.CALIBRATION] = cache.to_bytes()
    # DeepStream feeds one image tensor, and cannot load an engine of TensorRT-RTX.
    if info.backend == TENSORRT and [len(wanted.shape) for wanted in engine.inputs] == [4]:
        files[result.DEEPSTREAM] = nvinfer_fragment(engine, preprocess).encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return list(files)


def trtexec_script(info: DeviceInfo, engine: Engine) -> str:
    settings = engine.settings
    lines = ["#!/bin/sh", f"# Builds {result.MODEL} as trtq did. Check the new engine with `trtq validate`."]
    if settings.ranges:
        lines.append(
            f"# {result.CALIBRATION} lacks the tensors that the parser adds, so layers on those stay float."
        )
    if settings.precisions:
        lines.append("# Where a node becomes several layers, trtexec flags only the one that bears its name.")
    if any(mark in name for name in (*settings.shapes, *settings.precisions) for mark in ",'"):
        refusal = "trtexec cannot be given a name with a comma or a quote. Rename it in the model."
        return "\n".join([*lines, f"echo '{refusal}' >&2", "exit 1", ""])
    if info.backend == TENSORRT:
        lines.append('PATH="$PATH:/usr/src/tensorrt/bin"')
    program = "trtexec" if info.backend == TENSORRT else "tensorrt_rtx"
    command = " \\\n    ".join([program, *map(shlex.quote, _flags(info, engine)), '"$@"'])
    return "\n".join([*lines, f'cd "$(dirname "$0")" && exec {command}', ""])


def _flags(info: DeviceInfo, engine: Engine) -> Iterator[str]:
    settings = engine.settings
    yield f"--onnx={result.MODEL}"
    yield f"--saveEngine={REBUILT}"
    for index, which in enumerate(("min", "opt", "max") if settings.shapes else ()):
        shapes = {name: "x".join(map(str, three[index])) for name, three in settings.shapes.items()}
        yield f"--{which}Shapes={_pairs(shapes)}"
    yield from precision_flags(settings, info.weak_typing)
    if settings.dla is not None:
        yield from (f"--useDLACore={settings.dla}", "--allowGPUFallback")
    if settings.workspace:
        yield f"--memPoolSize=workspace:{settings.workspace / 2**20:.10g}"
    # Renamed in 8.6.
    plugin_flag = "--plugins" if info.version.startswith("8.5.") else "--staticPlugins"
    yield from (f"{plugin_flag}={library}" for library in settings.plugins)
    if settings.arch:
        yield f"--computeCapabilities={settings.arch[2:]}"


def precision_flags(settings: BuildSettings, weak_typing: bool) -> Iterator[str]:
    weak_dla = settings.dla is not None and weak_typing
    switches = {
        "--stronglyTyped": settings.strongly_typed and weak_typing,
        "--fp16": settings.fp16 or "fp16" in settings.precisions.values() or weak_dla,
        "--int8": settings.int8 or settings.ranges,
        f"--calib={result.CALIBRATION}": settings.ranges,
    }
    yield from (flag for flag, wanted in switches.items() if wanted)
    if settings.precisions:
        yield "--precisionConstraints=obey"
        yield f"--layerPrecisions={_pairs(settings.precisions)}"
    if floats := {node: kind for node, kind in settings.precisions.items() if kind != "int8"}:
        yield f"--layerOutputTypes={_pairs(floats)}"


def _pairs(values: Mapping[str, str]) -> str:
    return ",".join(f"{name}:{value}" for name, value in values.items())
