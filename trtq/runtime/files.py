"""Finding and hashing files, writing them whole or not at all, and reading versioned ones."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from trtq.runtime.errors import InputError, nearest


def check_exists(path: Path) -> None:
    """Refuse a path that leads nowhere, and suggest the nearest name beside it."""
    if not path.exists():
        beside = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{path} does not exist.{nearest(path.name, beside) or ' Check the path.'}")


def sha256(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            hashed.update(block)
    return hashed.hexdigest()


def replace_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """A JSON object whose "format" is `version`."""
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Give a {kind} that trtq wrote.") from error
    if not isinstance(stored, dict) or "format" not in stored:
        raise InputError(f"{path} is not a {kind}. Give one that trtq wrote.")
    if stored["format"] != version:
        raise InputError(f"{path} has format {stored['format']}; this trtq reads {version}. Upgrade trtq.")
    return stored
