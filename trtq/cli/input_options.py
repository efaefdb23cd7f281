"""The options that say which model and samples to use."""

from __future__ import annotations

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

import click

import trtq
from trtq.cli.config import Listed, config_option, drop_replaced
from trtq.cli.shared import working
from trtq.runtime.files import check_exists


def _choice(*words: str) -> click.Choice:
    return click.Choice(words, case_sensitive=False)


_PREPROCESS: dict[str, dict[str, Any]] = {
    "preset": {
        "type": _choice("imagenet", "yolo"),
        "help": "Photos: a usual recipe. Options below adjust it.",
    },
    "nvinfer": {"metavar": "FILE", "help": "Photos: follow a DeepStream nvinfer file."},
    "size": {
        "type": Listed("HxW", int, "xX,"),
        "help": "Photos: their size, where the model leaves it free.",
    },
    "resize": {"type": _choice("stretch", "crop", "letterbox"), "help": "Photos: how they reach that size."},
    "interpolation": {
        "metavar": "FILTER",
        "help": "bilinear (default), linear (as OpenCV), bicubic, area, ...",
    },
    "crop_fraction": {
        "type": float,
        "help": "The share of the shorter side that a crop keeps.  [default: 0.875]",
    },
    "pad": {"type": int, "help": "The grey of a letterbox's bars, 0 to 255.  [default: 0]"},
    "placement": {"type": _choice("center", "top-left"), "help": "Where a letterbox puts the photo."},
    "channels": {"type": _choice("rgb", "bgr"), "help": "The order of the colours.  [default: rgb]"},
    "pixel_max": {"type": float, "help": "White's value before --mean and --std: 1 (default) or 255."},
    "mean": {"type": Listed("A,B,C", float), "help": "Subtracted from each channel."},
    "std": {"type": Listed("A,B,C", float), "help": "Then divides each channel."},
    "tokenizer": {"metavar": "NAME", "help": "Text: a Hugging Face tokenizer's name or folder."},
    "tokens": {"type": int, "help": "Text: pad or cut to this length, where the model leaves it free."},
    "column": {
        "type": Listed("NAME[,NAME]", str),
        "help": "Tables: the column of texts or paths; two for pairs.",
    },
    "label_column": {"metavar": "NAME", "help": "Tables: the column of labels.  [default: label]"},
    "classes": {
        "type": Listed("NAME,...", str),
        "help": "The labels' names, in the order of the model's classes.",
    },
}


def _check_path(model: str | None) -> None:
    """The verb would refuse it too, but only after the seconds that importing torch takes."""
    if model and ":" not in model:  # not hf:, timm: or trust:
        with suppress(OSError):
            check_exists(Path(model).expanduser())


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """`calibration_options` and --eval."""
    described = "Samples for the final check.  [default: 3/16 of --calib]"
    return click.option("--eval", metavar="DATA", help=described)(calibration_options(command))


def calibration_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add MODEL and the options on samples. The command gets model, calib, shape and preprocess."""

    @functools.wraps(command)
    def with_inputs(**values: Any) -> Any:
        drop_replaced(values)
        settings = {name: values.pop(name) for name in _PREPROCESS}
        settings["columns"] = settings.pop("column")
        with working():
            _check_path(values["model"])
            given = any(value is not None for value in settings.values())
            preprocess = trtq.Preprocess(**settings) if given else None
        return command(preprocess=preprocess, **values)

    decorators = [
        click.argument("model", required=False),
        click.option(
            "--calib", metavar="DATA", help="Samples: .npz, a folder of photos or arrays, a text file, ..."
        ),
        click.option(
            "--shape", multiple=True, metavar="NAME=SIZE", help="tokens=64, tokens=8..128, x=1x3x480x640."
        ),
        config_option,
        *(click.option(f"--{name.replace('_', '-')}", **details) for name, details in _PREPROCESS.items()),
    ]
    decorated: Callable[..., Any] = with_inputs
    for decorator in reversed(decorators):
        decorated = decorator(decorated)
    return decorated
