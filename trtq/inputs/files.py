"""Opening the user's files, and telling whether they have changed."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from trtq import cache
from trtq.runtime.errors import InputError, first_line
from trtq.runtime.files import check_exists, sha256

MAX_LINE = 2**20
_LFS_POINTER = b"version https://git-lfs"
# The coarsest file clock in use (FAT) ticks every two seconds.
_SETTLED_NS = 2_000_000_000


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that holds data, as opposed to nothing or a pointer to data."""
    try:
        check_exists(path)
        if not path.is_file():
            raise InputError(f"{path} is not a file. Give the path of a file.")
        file = path.open("rb")
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
        ) from error
    with file:
        head = file.read(len(_LFS_POINTER))
        if not head:
            raise InputError(f"{path} is empty. Write or copy it again.")
        if head == _LFS_POINTER:
            raise InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
        file.seek(0)
        yield file


def check_readable(path: Path) -> None:
    with opened(path):
        pass


def lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, each ending in a line feed whatever system wrote it."""
    check_readable(path)
    not_text = InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, 'CSV UTF-8').")
    with path.open(encoding="utf-8-sig") as file:
        try:
            while line := file.readline(MAX_LINE + 1):
                if "\0" in line:
                    raise not_text
                if len(line) > MAX_LINE:
                    raise InputError(
                        f"{path} has a line of over {MAX_LINE:,} characters. Split or remove it."
                    )
                yield line
        except UnicodeDecodeError as error:
            raise not_text from error


def read_json(path: Path) -> Any:
    with opened(path) as file:
        try:
            return json.load(file)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not valid JSON: {first_line(error)}. Write or copy it again."
            ) from error


def remembered(
    paths: Sequence[Path], key: Any, compute: Callable[[], Any], valid: Callable[[Any], bool] = bool
) -> Any:
    """The JSON result of `compute`, reused for as long as `key` and the files at `paths` stay the same."""
    # Unlike the modification time, the change time cannot be set back by a copy or an archive.
    stats = [path.stat() for path in paths]
    stamps = [
        (str(p.absolute()), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in zip(paths, stats)
    ]
    note = cache.folder("sources") / f"{cache.digest(key, stamps)}.json"
    if note.exists() and valid(result := json.loads(note.read_text(encoding="utf-8"))):
        return result
    # A file written just now could change again within the same tick, and look the same.
    settled = all(time.time_ns() - stat.st_ctime_ns > _SETTLED_NS for stat in stats)
    result = compute()
    if settled:
        with cache.atomic(note) as draft:
            draft.write_text(json.dumps(result), encoding="utf-8")
    return result


def content_digest(paths: Sequence[Path]) -> str:
    return remembered(paths, "sha256", lambda: cache.digest([sha256(path) for path in paths]))
