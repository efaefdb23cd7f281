"""Polygraphy's two ways of giving inputs: a file from `--save-inputs`, and a loader script."""

from __future__ import annotations

import base64
import io
import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trtq.inputs.files import check_readable, read_json
from trtq.runtime.errors import InputError, first_line

MAX_JSON_BYTES = 2 * 2**30


def loader_script(path: Path) -> tuple[Path, str] | None:
    """The file and the function that `loader.py` or `loader.py:function` names."""
    match = re.fullmatch(r"(.+\.py)(?::(\w+))?", str(path))
    return (Path(match[1]), match[2] or "load_data") if match else None


def script_items(path: Path, function: str) -> Iterator[Any]:
    check_readable(path)
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        load = runpy.run_path(str(path)).get(function)
        if not callable(load):
            raise InputError(f"{path} has no function {function}. Define it, or name another: {path}:NAME.")
        yield from load()
    except InputError:
        raise
    except Exception as error:  # The user's own code.
        raise InputError(
            f"{path} raised {type(error).__name__}: {first_line(error)}. Fix the script."
        ) from error
    finally:
        sys.path.remove(folder)


def read_input_file(path: Path) -> Iterator[dict[str, np.ndarray]]:
    """Decoded here because Polygraphy's own reader would unpickle any torch tensor in the file."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{path} is over 2 GiB, and JSON is read whole. Save the samples as .npz.")
    document = read_json(path)
    try:
        for feeds in document:
            yield {name: _array(value) for name, value in feeds.items()}
    except (AttributeError, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a list of NumPy inputs as `polygraphy run --save-inputs` writes it. "
            "Save NumPy arrays that way; for rows of text, use JSON Lines (.jsonl)."
        ) from error


def _array(value: dict[str, Any]) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(value["array"], validate=True)), allow_pickle=False)
