"""trtq.toml: a project's defaults for the options of build, quantize and calibrate."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from trtq.inputs.files import check_readable, lines
from trtq.runtime.errors import InputError, nearest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
MAX_BYTES = 2**20
_HUBS = ("hf:", "timm:")
_PATHS = {"model", "calib", "eval", "nvinfer", "tokenizer", "plan", "output", "plugin", "metric", "cache"}


def read_config(path: str | Path, command: str, options: Mapping[str, Collection[str]]) -> dict[str, Any]:
    """The file's values for one command, with paths made relative to the file.

    `options` gives each command's keys. One at the top serves every command that has it, and one in a
    command's own table serves that command alone.
    """
    path = Path(path)
    document = _parse(path)
    if document.pop("format", FORMAT) != FORMAT:
        raise InputError(f"{path} is not in format {FORMAT}, the one that this trtq reads. Upgrade trtq.")
    tables = {name: document.pop(name) for name in options if isinstance(document.get(name), dict)}
    shared = _checked(str(path), document, {key for keys in options.values() for key in keys})
    own = {name: _checked(f"{path}, [{name}]", table, options[name]) for name, table in tables.items()}
    values = {key: value for key, value in shared.items() if key in options[command]} | own.get(command, {})
    return {
        key: _located(path.parent, key, value) if key in _PATHS else value for key, value in values.items()
    }


def _parse(path: Path) -> dict[str, Any]:
    check_readable(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a list of options. Check the path.")
    try:
        return tomllib.loads("".join(lines(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write paths with '/'."
        ) from error


def _checked(origin: str, table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    values = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in known:
            remedy = (
                nearest(key.lower(), known) or " Keys are the names of the options in `trtq build --help`."
            )
            raise InputError(f"{origin} has the unknown key {written!r}.{remedy}")
        if key in values:
            raise InputError(f"{origin} gives {key} twice. Keep one.")
        values[key] = value
    return values


def _located(folder: Path, key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_located(folder, key, item) for item in value]
    if not isinstance(value, str):
        return value
    prefix, name = _without_prefix(value)
    path = folder / Path(name.replace("\\", "/")).expanduser()
    # These may instead name something on the hub or on the board, or a built-in metric.
    may_be_elsewhere = key in ("tokenizer", "plugin") or prefix.endswith(_HUBS)
    if (may_be_elsewhere and not path.exists()) or (key == "metric" and ".py" not in name):
        return value
    return f"{prefix}{path}"


def seen_from(folder: Path, value: str) -> str:
    """A model or a path, as a trtq.toml in `folder` must name it."""
    prefix, name = _without_prefix(value)
    if Path(name).is_absolute() or (prefix.endswith(_HUBS) and not Path(name).exists()):
        return value
    return prefix + Path(os.path.relpath(name, folder)).as_posix()


def _without_prefix(value: str) -> tuple[str, str]:
    name = re.sub(rf"^(trust:)?({'|'.join(_HUBS)})?", "", value)
    return value.removesuffix(name), name
