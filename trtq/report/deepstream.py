"""The settings with which DeepStream's nvinfer runs a result's engine."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtq.runtime import result
from trtq.runtime.values import Engine

if TYPE_CHECKING:
    from trtq.inputs.preprocess import Preprocess


def nvinfer_fragment(engine: Engine, preprocess: Preprocess | None) -> str:
    settings, (image,) = engine.settings, engine.inputs
    largest = settings.shapes[image.name][2] if image.name in settings.shapes else image.shape
    channels_last = image.shape[3] in (1, 3) and image.shape[1] not in (1, 3)
    channels = image.shape[3 if channels_last else 1]
    built = {layer.precision for layer in engine.layers}
    mode = 1 if settings.int8 or "int8" in built else 2 if settings.fp16 or "fp16" in built else 0
    lines = [
        "# For DeepStream's nvinfer. Add gie-unique-id, your parser and labels, but no onnx-file: with one,",
        "# nvinfer builds another engine whenever this one does not suit it. Without, it stops and says so.",
        "[property]",
        f"model-engine-file={result.ENGINE}",
        f"batch-size={largest[0]}",
        f"network-mode={mode}",
        f"network-input-order={int(channels_last)}",
    ]
    if settings.dla is not None:
        lines += ["enable-dla=1", f"use-dla-core={settings.dla}"]
    if settings.plugins:
        lines.append("# The engine needs its plugin libraries: name them in custom-lib-path or LD_PRELOAD.")
    return "\n".join([*lines, *_pixels(preprocess, channels), ""])


def _pixels(preprocess: Preprocess | None, channels: int) -> Iterator[str]:
    """nvinfer computes net-scale-factor * (pixel - offsets), from pixels of 0 to 255."""
    if not (preprocess and preprocess.pixel_max and preprocess.mean and preprocess.std):
        yield "# The samples were arrays, so set net-scale-factor, offsets and model-color-format yourself."
        return
    per_unit, std = 255 / preprocess.pixel_max, statistics.mean(preprocess.std)
    means = list(preprocess.mean) * (channels if len(preprocess.mean) == 1 else 1)
    yield f"model-color-format={2 if channels == 1 else int(preprocess.channels == 'bgr')}"
    yield "offsets=" + ";".join(f"{mean * per_unit:.8g}" for mean in means)
    if off := max(abs(each / std - 1) for each in preprocess.std):
        yield f"# Differs from calibration: nvinfer has one factor for all channels, here {off:.1%} off."
    yield f"net-scale-factor={1 / (per_unit * std):.10g}"
    letterbox = preprocess.resize == "letterbox"
    yield f"maintain-aspect-ratio={int(letterbox)}"
    if letterbox:
        yield f"symmetric-padding={int(preprocess.placement == 'center')}"
    if letterbox and preprocess.pad:
        yield f"# Differs from calibration: nvinfer pads with 0, and the samples had {preprocess.pad}."
    if preprocess.resize == "crop":
        yield "# Differs from calibration: nvinfer stretches each frame, and the samples were cropped."
    yield f"scaling-filter={int(preprocess.interpolation != 'nearest')}"
