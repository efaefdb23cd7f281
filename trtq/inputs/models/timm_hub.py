"""timm:NAME, a pretrained timm model with the preprocessing that it was evaluated with."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trtq.inputs import hub
from trtq.inputs.files import check_readable
from trtq.inputs.models.network import Network
from trtq.inputs.preprocess import Preprocess
from trtq.inputs.slots import Slot
from trtq.runtime.errors import InputError, first_line, nearest

if TYPE_CHECKING:
    import torch

_FILES = ("config.json", "model.safetensors")


def from_timm(model: str) -> Network:
    name = f"timm:{model}"
    hub.require("timm", "timm")
    folder = hub.snapshot(_repository(model), _FILES, "timm")
    check_readable(folder / "model.safetensors")
    settings = hub.read_settings(folder / "config.json").get("pretrained_cfg")
    if not settings:
        raise InputError(f"{name} is not a timm model. If it is a transformers model, write hf:{model}.")
    channels, *size = settings["input_size"]
    preprocess = Preprocess(
        size=size,
        resize="stretch" if settings.get("crop_mode") == "squash" else "crop",
        crop_fraction=min(settings.get("crop_pct", 0.875), 1.0),
        interpolation=settings.get("interpolation"),
        mean=settings["mean"],
        std=settings["std"],
    )
    slot = Slot("image", np.dtype(np.float32), ("batch", channels, "height", "width"))
    return Network(
        name, [slot], lambda: _load(name, folder), preprocess, hub.files_in(folder, _FILES), "timm"
    )


def _repository(model: str) -> str:
    if "/" in model or Path(model).is_dir():
        return model
    if "." in model:
        return f"timm/{model}"
    # Only timm knows which weights a name without a tag stands for.
    timm = hub.optional("timm", "timm")
    settings = timm.get_pretrained_cfg(model)
    if not (settings and settings.hf_hub_id):
        hint = nearest(model, timm.list_models()) or " See timm.list_models(pretrained=True)."
        raise InputError(f"timm has no pretrained model {model!r}.{hint}")
    return settings.hf_hub_id


def _load(name: str, folder: Path) -> torch.nn.Module:
    timm = hub.optional("timm", "timm")
    try:
        return timm.create_model(f"local-dir:{folder}", pretrained=True, exportable=True)
    except Exception as error:  # timm and safetensors each raise their own.
        raise InputError(f"Cannot load {name}: {first_line(error)}. Upgrade timm.") from error
