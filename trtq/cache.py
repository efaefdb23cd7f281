"""Work that later runs reuse, stored under a hash of all that went into it."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from trtq.cache_limit import claim
from trtq.runtime.errors import InputError

_USUAL_GB = "10"


def digest(*parts: Any) -> str:
    """Hash values that JSON can hold. The order of a mapping's keys does not count."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def folder(kind: str) -> Path:
    """The cache's folder for one kind of work."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("TRTQ_CACHE") or user_cache / "trtq").absolute() / kind
    try:
        # The cache holds copies of the user's samples and weights.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the cache folder {path}: {error.strerror}. Set TRTQ_CACHE to a writable folder."
        ) from error
    claim(path.parent, most_bytes())
    return path


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder on the cache's disk. If the process is killed, a later trim finds it by its name."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder("jobs")) as name:
        yield Path(name)


def most_bytes() -> float:
    """The size to which a command trims the cache before it starts, here and on a board."""
    given = os.environ.get("TRTQ_CACHE_GB") or _USUAL_GB
    if not re.fullmatch(r"\d*\.?\d+|inf", given):
        raise InputError(f"TRTQ_CACHE_GB is {given!r}. Set it to a number of gigabytes, or to inf.")
    return float(given) * 1e9


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a folder; it becomes `path` only when whole."""
    staging = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        draft = staging / path.name
        yield draft
        # Folders are named by content, so one that another run finished first is as good.
        if not (draft.is_dir() and path.is_dir()):
            draft.replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
