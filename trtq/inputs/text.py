"""Sentences as a model's inputs, through a Hugging Face tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtq.inputs import hub
from trtq.inputs.conform import Feeds
from trtq.inputs.files import check_readable
from trtq.inputs.preprocess import MAX_TOKENS, Preprocess
from trtq.inputs.slots import Slot
from trtq.runtime.errors import InputError, first_line

# Words by which exporters name each of a tokenizer's results. The first match wins.
_ROLES = {
    "attention_mask": ("mask",),
    "token_type_ids": ("type", "segment"),
    "position_ids": ("position",),
    "input_ids": ("ids", "token", "input", "text"),
}


def takes_tokens(slots: Sequence[Slot]) -> bool:
    """Whether the first input has the form of a batch of token ids."""
    first = slots[0]
    return first.dtype is not None and first.dtype.kind == "i" and len(first.dims or ()) == 2


def tokenizer_files(name: str | Path) -> list[Path]:
    return hub.files_in(_folder(name))


def _folder(name: str | Path) -> Path:
    if str(name).endswith(".json"):
        check_readable(Path(name))
        return Path(name).parent
    return hub.snapshot(str(name).removeprefix("hf:"))


def _load(name: str | Path) -> Any:
    folder, transformers = _folder(name), hub.optional("transformers", "hf")
    try:
        if str(name).endswith(".json") and not (folder / "tokenizer_config.json").exists():
            return transformers.PreTrainedTokenizerFast(tokenizer_file=str(name))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises plain Exception.
        raise InputError(
            f"Cannot load the tokenizer {name}: {first_line(error)}. "
            "Give a hub name, or a folder written by save_pretrained."
        ) from error
    # Without its vocabulary a tokenizer still loads, and reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(
            f"{name} holds no vocabulary. Save the tokenizer there, or name one with --tokenizer."
        )
    return tokenizer


class TextEncoder:
    """Pads to the model's length if it has one. Otherwise each text keeps its own."""

    def __init__(self, slots: Sequence[Slot], settings: Preprocess) -> None:
        if settings.tokenizer is None:
            raise InputError(
                "Text needs the model's own tokenizer. Add --tokenizer with its hub name or folder."
            )
        self._tokenizer = _load(settings.tokenizer)
        needed = [
            slot for slot in slots if not slot.optional or slot.name in self._tokenizer.model_input_names
        ]
        self._roles = {slot.name: _role(slot, len(needed) == 1) for slot in needed}
        if "input_ids" not in self._roles.values():
            raise InputError(f"No input of {list(self._roles)} takes token ids. Give arrays instead of text.")
        dim = (needed[0].dims or (None,))[-1]
        length = dim if isinstance(dim, int | range) else settings.tokens
        if isinstance(length, int):
            length = range(length, length + 1)
        allowed = length or range(1, min(self._tokenizer.model_max_length, MAX_TOKENS) + 1)
        self._shortest, self.limit = allowed[0], allowed[-1]
        self.cut = 0
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token or self._tokenizer.convert_ids_to_tokens(0)

    def __call__(self, texts: Sequence[str]) -> Feeds:
        length = len(self._tokenizer(*texts, verbose=False)["input_ids"])
        self.cut += length > self.limit
        length = min(max(length, self._shortest), self.limit)
        encoded = self._tokenizer(
            *texts,
            padding="max_length",
            truncation=True,
            max_length=length,
            return_attention_mask=True,
            return_token_type_ids=True,
        )
        encoded["position_ids"] = range(length)
        return {name: np.array([encoded[role]], np.int64) for name, role in self._roles.items()}


def _role(slot: Slot, alone: bool) -> str:
    if slot.dims is None or len(slot.dims) == 2:
        for role, words in _ROLES.items():
            if any(word in slot.name.lower() for word in words):
                return role
        if alone:
            return "input_ids"
    raise InputError(f"A tokenizer cannot fill the input {slot}. Give an .npz file or a loader script.")
