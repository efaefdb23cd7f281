"""hf:NAME, a transformers model with its own tokenizer or image preprocessing."""

from __future__ import annotations

import logging
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtq.inputs import hub
from trtq.inputs.models.network import Network
from trtq.inputs.preprocess import Preprocess
from trtq.inputs.slots import Slot
from trtq.runtime.errors import InputError, first_line

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

DEFAULT_TOKENS = 128
_SAFE_WEIGHTS = ("model*.safetensors",)
_PICKLED_WEIGHTS = ("pytorch_model*.bin",)
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}
_FLOAT, _INTEGER = np.dtype(np.float32), np.dtype(np.int64)


def from_hub(repository: str, trusted: bool) -> Network:
    name = f"hf:{repository}"
    hub.require("transformers", "hf")
    patterns = (*hub.SETTINGS_FILES, *_SAFE_WEIGHTS, *(("*.py",) if trusted else ()))
    folder = hub.snapshot(repository, patterns)
    config = hub.read_settings(folder / "config.json")
    trust = f"If you trust its authors, write trust:{name}."
    if "auto_map" in config and not trusted and not _built_in(config):
        raise InputError(f"{name} needs Python code of its own to be run. {trust}")
    if not hub.files_in(folder, _SAFE_WEIGHTS):
        if not trusted:
            raise InputError(
                f"{name} has no safetensors weights, and other kinds are read with pickle. {trust}"
            )
        patterns += _PICKLED_WEIGHTS
        folder = hub.snapshot(repository, patterns)
    slots, preprocess = _inputs(folder, config)
    labels = config.get("id2label", {})
    if classes := [str(labels[key]) for key in sorted(labels, key=int)]:
        preprocess = preprocess.over(Preprocess(classes=classes))
    files = hub.files_in(folder, patterns)
    return Network(
        name, slots, lambda: _load(name, folder, config, trusted), preprocess, files, "transformers"
    )


def _built_in(config: dict[str, Any]) -> Any:
    """The transformers class that the checkpoint was saved from, if there is one."""
    [architecture, *_] = config.get("architectures") or ["AutoModel"]
    return getattr(hub.optional("transformers", "hf"), architecture, None)


def _inputs(folder: Path, config: dict[str, Any]) -> tuple[list[Slot], Preprocess]:
    path = folder / "preprocessor_config.json"
    processor = hub.read_settings(path) if path.exists() else {}
    if "sampling_rate" in processor:
        spectrogram = processor.get("feature_size", 1) > 1
        return [Slot("input_features" if spectrogram else "input_values", _FLOAT)], Preprocess()
    if processor or "image_size" in config or "num_channels" in config:
        dims = ("batch", config.get("num_channels", 3), "height", "width")
        return [Slot("pixel_values", _FLOAT, dims)], _image_settings(processor)
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * (config.get("type_vocab_size", 0) > 1)
    tokens = min(DEFAULT_TOKENS, config.get("max_position_embeddings", DEFAULT_TOKENS))
    slots = [Slot(name, _INTEGER, ("batch", "tokens")) for name in names]
    return slots, Preprocess(tokenizer=folder, tokens=tokens)


def _image_settings(processor: dict[str, Any]) -> Preprocess:
    """What the model's image processor does. Where that is not written down, the user must say."""
    if "size" not in processor or (processor.get("do_normalize", True) and "image_mean" not in processor):
        return Preprocess()
    size, fraction = _sides(processor["size"]), None
    if processor.get("do_center_crop") and "crop_size" in processor:
        resized, size = size, _sides(processor["crop_size"])
        fraction = min(size[0] / resized[0], 1.0)
    elif "crop_pct" in processor and size[0] < 384:
        # ConvNeXt's processor, which ResNet shares, crops only below 384.
        fraction = processor["crop_pct"]
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    normalized = processor.get("do_normalize", True)
    return Preprocess(
        size=size,
        resize="crop" if fraction else "stretch",
        crop_fraction=fraction,
        interpolation=_FILTERS.get(processor.get("resample", 2)),
        channels="bgr" if processor.get("do_flip_channel_order") else "rgb",
        pixel_max=round(255 * scale, 6),
        mean=processor["image_mean"] if normalized else None,
        std=processor.get("image_std") if normalized else None,
    )


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    if isinstance(size, list):
        return size[0], size[-1]
    edge = size.get("shortest_edge") or size.get("longest_edge")
    return size.get("height", edge), size.get("width", edge)


def _load(name: str, folder: Path, config: dict[str, Any], trusted: bool) -> torch.nn.Module:
    transformers = hub.optional("transformers", "hf")
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
    custom = [key for key in config.get("auto_map", ()) if key.startswith("AutoModel")]
    loader = _built_in(config) or getattr(transformers, max(custom, key=len, default="AutoModel"))
    try:
        # Plain attention exports to the MatMul, Softmax, MatMul that TensorRT fuses.
        model, report = loader.from_pretrained(
            folder,
            attn_implementation="eager",
            trust_remote_code=trusted,
            use_safetensors=bool(hub.files_in(folder, _SAFE_WEIGHTS)),
            output_loading_info=True,
        )
    except Exception as error:  # transformers, safetensors and the model's own code each raise their own.
        raise InputError(
            f"Cannot load {name}: {first_line(error)}. Upgrade transformers, or give it as ONNX."
        ) from error
    missing = sorted(report["missing_keys"])
    if model.base_model is not model and any(not key.startswith(model.base_model_prefix) for key in missing):
        logger.warning(
            f"{name} has no weights for the head of its {type(model).__name__}, which is left off."
        )
        model = model.base_model
    elif missing:
        logger.warning(
            f"{name} has no weights for {', '.join(missing[:5])}. If it uses them, they are random."
        )
    # Generation is a loop around the decoder, which one engine cannot hold.
    if model.config.is_encoder_decoder and "decoder_input_ids" in signature(model.forward).parameters:
        model = model.get_encoder()
    model.config.use_cache = False
    model.register_forward_hook(_answers)
    return model.float()


def _answers(module: torch.nn.Module, inputs: Any, result: Any) -> Any:
    """A model with a head also returns its hidden states, which nobody deploys."""
    if not hasattr(result, "keys") or not any("logits" in key for key in result):
        return result
    return {key: value for key, value in result.items() if "hidden_state" not in key}
