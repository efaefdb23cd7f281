"""The text of a new trtq.toml, with the settings that suit one model's inputs."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from trtq.inputs.config import FORMAT
from trtq.inputs.images import channel_axis
from trtq.inputs.preprocess import Preprocess
from trtq.inputs.slots import Slot
from trtq.inputs.text import takes_tokens

_PHOTOS = """\
# How photos are prepared. It must match the model's training and your application, so nothing is guessed.
# Choose a recipe, or follow a DeepStream file ...
# preset = "imagenet"            # or "yolo"
# nvinfer = "config_infer.txt"
# ... or spell it out. A pixel p becomes (p / 255 * pixel_max - mean) / std.
# resize = "letterbox"           # or "stretch" or "crop"
# pad = 114
# channels = "rgb"               # or "bgr"
# pixel_max = 1                  # or 255
# mean = [0.485, 0.456, 0.406]
# std = [0.229, 0.224, 0.225]"""

_LIMITS = """\
# The budget: one of these two. Another on the command line replaces it.
# target_ms = 10
# speedup = 1.5

# percentile = 95                # of the latencies that must be within the budget
# max_error = 0.2                # each output's RMS error over its RMS
# device = "ssh://user@board"    # build and time there, not here

# A key serves every command that has the option, unless it names one command.
# build.output = "result"
# quantize.output = "model.int8.onnx"
"""


def template(model: str, calib: str | None, slots: Sequence[Slot], own: Preprocess) -> str:
    photos, text = len(slots) == 1 and channel_axis(slots[0]) is not None, takes_tokens(slots)
    if photos:
        example, kind = "photos", "a folder of photos, or an .npz file"
    elif text:
        example, kind = "samples.tsv", "a text, CSV, TSV or JSON Lines file, or an .npz file"
    else:
        example, kind = "samples.npz", "an .npz file with one array for each input"
    lines = [
        "# Defaults for trtq build, quantize and calibrate. Each key is an option: see `trtq build --help`.",
        "# Paths start from this file's folder.",
        f"format = {FORMAT}",
        "",
        *(f"# Input {slot!s:.200}".encode("unicode_escape").decode() for slot in slots),
        f"model = {_value(model)}",
        "",
        f"# 100 to 500 samples that resemble real use: {kind}.",
        f"calib = {_value(calib)}" if calib else f"# calib = {_value(example)}",
        "",
        *(_own(own) if own.describes_images or own.tokenizer else _choices(slots, photos, text)),
        _LIMITS,
    ]
    return "\n".join(lines)


def _value(value: Any) -> str:
    # JSON's strings, numbers and lists are TOML's too.
    return json.dumps(value, ensure_ascii=False)


def _own(own: Preprocess) -> Iterator[str]:
    yield "# The model brings its own preprocessing. To change a setting, take away its '#'."
    for key, value in own.to_json().items():
        if key not in ("tokenizer", "classes"):
            yield f"# {key} = {_value(value)}"
    yield ""


def _choices(slots: Sequence[Slot], photos: bool, text: bool) -> Iterator[str]:
    if photos:
        yield from (_PHOTOS, "")
    if text:
        yield "# For text: the model's own tokenizer, as a folder or a Hugging Face name."
        yield from ('# tokenizer = "path/to/tokenizer"', '# column = "text"', "")
    free = dict.fromkeys(dim for slot in slots for dim in (slot.dims or ())[1:] if isinstance(dim, str))
    if free:
        yield '# Free dimensions take their sizes from the samples. Or give a size, or "8..128".'
        yield f"# shape = {{ {', '.join(f'{json.dumps(dim)} = 64' for dim in free)} }}"
        yield ""
