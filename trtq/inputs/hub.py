"""Fetching files from the Hugging Face hub, and importing the optional packages that read them."""

from __future__ import annotations

import importlib
import logging
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from trtq.inputs.files import read_json
from trtq.runtime.errors import InputError, first_line

logger = logging.getLogger(__name__)

SETTINGS_FILES = ("*.json", "*.txt", "*.model")


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise InputError(f"This needs {package}. Install trtq with its extra, 'trtq[{extra}]'.")


def optional(package: str, extra: str) -> ModuleType:
    require(package, extra)
    return importlib.import_module(package)


def snapshot(name: str, patterns: tuple[str, ...] = SETTINGS_FILES, extra: str = "hf") -> Path:
    """A folder that holds the matching files of a hub model. `name` may be a folder already."""
    return Path(name) if Path(name).is_dir() else _download(name, patterns, extra)


@cache
def _download(name: str, patterns: tuple[str, ...], extra: str) -> Path:
    hub = optional("huggingface_hub", extra)
    # Its bars would draw over ours.
    importlib.import_module("huggingface_hub.utils").disable_progress_bars()
    # A setting of decades, meaning no limit, overflows the HTTP client's wait for a connection.
    limits: Any = importlib.import_module("huggingface_hub.constants")
    limits.HF_HUB_ETAG_TIMEOUT = min(limits.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    logger.info(f"Fetching {name} from the Hugging Face hub.")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(patterns), ignore_patterns=["*/*"]))
    except Exception as error:  # The client's own errors, and those of whichever HTTP library it uses.
        raise InputError(
            f"{name} is no folder, and the Hugging Face hub did not serve it: {first_line(error)}. "
            "Check the name and the connection; a private model needs `hf auth login`."
        ) from error


def files_in(folder: Path, patterns: tuple[str, ...] = SETTINGS_FILES) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.stat().st_size})


def read_settings(path: Path) -> dict[str, Any]:
    if not isinstance(settings := read_json(path), dict):
        raise InputError(f"{path} does not hold a model's settings. Save the model again.")
    return settings
