"""Keeping the cache within a size. A board gets this file as text, so it uses the standard library alone."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

# TRTQ_CACHE may name a folder that holds other things, so only these names in these folders ever go.
_OUR_NAMES = re.compile(r"\.partial-|[0-9a-f]{64}")
_OUR_FOLDERS = (
    "device/engines",
    "exports",
    "fp16",
    "headroom",
    "jobs",
    "pieces",
    "plans",
    "ranges",
    "recipes",
    "references",
    "samples-[0-9]",
    "sources",
    "statistics",
    "surveys",
    "timings",
)
_held: dict[Path, int] = {}


def claim(root: Path, most_bytes: float) -> None:
    """Mark the cache as in use for as long as this process lives. If nobody else uses it, trim it first."""
    if root in _held:
        return
    # Where there are no locks (Windows, some network drives), nothing is ever deleted.
    with suppress(ImportError, OSError):
        import fcntl

        while _held:
            os.close(_held.popitem()[1])
        _held[root] = lock = os.open(root / "in-use", os.O_RDWR | os.O_CREAT, 0o666)
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _trim(root, most_bytes)
        fcntl.flock(lock, fcntl.LOCK_SH)


def _trim(root: Path, most_bytes: float) -> None:
    paths = (path for folder in _OUR_FOLDERS for path in root.glob(f"{folder}/*"))
    kept = 0
    for _, size, path in sorted((_use(path) for path in paths if _OUR_NAMES.match(path.name)), reverse=True):
        kept += size
        if kept <= most_bytes:
            continue
        if path.is_dir():
            # Renamed first, so that half a folder is never taken for a whole one.
            shutil.rmtree(path.rename(path.with_name(f".partial-{path.name}")))
        else:
            path.unlink()


def _use(path: Path) -> tuple[float, int, Path]:
    """When an entry was last read or written, and its size."""
    stats = [file.stat() for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file()]
    last = max((max(stat.st_atime, stat.st_mtime) for stat in stats), default=0)
    return last, sum(stat.st_size for stat in stats), path
