"""How photos and text become a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from trtq.runtime.errors import InputError, nearest

MAX_SIDE = 16_384
MAX_TOKENS = 131_072

PRESETS: dict[str, dict[str, Any]] = {
    "imagenet": {"resize": "crop", "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "yolo": {"resize": "letterbox", "pad": 114, "interpolation": "linear", "pixel_max": 1.0},
}
_CHOICES = {
    "preset": tuple(PRESETS),
    "resize": ("stretch", "crop", "letterbox"),
    "interpolation": ("nearest", "linear", "bilinear", "bicubic", "area", "lanczos"),
    "placement": ("center", "top-left"),
    "channels": ("rgb", "bgr"),
}
_LIMITS = {"crop_fraction": (0.1, 1), "pad": (0, 255), "pixel_max": (1, 255), "tokens": (1, MAX_TOKENS)}
_IMAGE_DEFAULTS: dict[str, Any] = {
    "interpolation": "bilinear",
    "crop_fraction": 0.875,
    "pad": 0,
    "placement": "center",
    "channels": "rgb",
    "pixel_max": 1.0,
    "mean": (0.0,),
    "std": (1.0,),
}


@dataclass(frozen=True)
class Preprocess:
    """Settings left at None come from `nvinfer`, then `preset`, then a hub model's own.

    A pixel p from 0 to 255 becomes (p / 255 * pixel_max - mean) / std. `mean` and `std` are in the order
    of `channels`, and `size` is (height, width).
    """

    preset: str | None = None
    nvinfer: str | Path | None = None
    size: Sequence[int] | None = None
    resize: str | None = None
    interpolation: str | None = None
    crop_fraction: float | None = None
    pad: int | None = None
    placement: str | None = None
    channels: str | None = None
    pixel_max: float | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    tokenizer: str | Path | None = None
    tokens: int | None = None
    columns: Sequence[str] | None = None
    label_column: str | None = None
    classes: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std", "columns", "classes"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(
                    self, name, (value,) if isinstance(value, (str, int, float)) else tuple(value)
                )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise InputError(
                    f"--{name} is {value!r}. Use {', '.join(choices)}.{nearest(str(value), choices)}"
                )
        for name, (low, high) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} is {value}. Give a value from {low} to {high}.")
        if self.size is not None and (
            len(self.size) > 2 or not all(0 < side <= MAX_SIDE for side in self.size)
        ):
            raise InputError(f"--size is {self.size}. Give HEIGHTxWIDTH, each from 1 to {MAX_SIDE}.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values is not None and (len(values) not in (1, 3) or not all(map(math.isfinite, values))):
                raise InputError(f"--{name} is {values}. Give one number, or three such as 0.5,0.5,0.5.")
        if self.std and min(self.std) <= 0:
            raise InputError(f"--std is {self.std}. Pixels are divided by it, so give numbers above 0.")

    def to_json(self) -> dict[str, Any]:
        """The settings that are given. `Preprocess(**settings)` restores them."""
        return {name: _plain(value) for name, value in asdict(self).items() if value is not None}

    def over(self, fallback: Preprocess) -> Preprocess:
        return replace(fallback, **self.to_json())

    @property
    def describes_images(self) -> bool:
        return any(getattr(self, name) is not None for name in ("resize", *_IMAGE_DEFAULTS))

    def resolved(self, own: Preprocess | None = None) -> Preprocess:
        """Every setting spelt out, given the model's `own`."""
        from trtq.inputs.nvinfer import read_nvinfer

        settings = self.over(read_nvinfer(Path(self.nvinfer))) if self.nvinfer else self
        if self.preset:
            # A preset is a whole recipe: a mean that it leaves out is zero, not the model's own.
            settings = settings.over(Preprocess(**_IMAGE_DEFAULTS | PRESETS[self.preset]))
        settings = settings.over(own or Preprocess())
        if not settings.describes_images:
            return settings
        if settings.pixel_max is None and settings.mean is None and settings.std is None:
            raise InputError(
                "The pixels' scale is not given. Add --pixel-max 1 for 0 to 1, --pixel-max 255 for 0 to 255, "
                "--mean and --std, or --preset."
            )
        settings = settings.over(Preprocess(**_IMAGE_DEFAULTS))
        if (
            self.pixel_max is None
            and settings.pixel_max == 1
            and max(*settings.mean or (), *settings.std or ()) > 2
        ):
            raise InputError(
                "--mean and --std look meant for pixels from 0 to 255, but they run from 0 to 1 here. "
                "Add --pixel-max 255."
            )
        return settings


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value
