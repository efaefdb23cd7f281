"""Putting a result into a folder that may hold an earlier result and the user's own files."""

from __future__ import annotations

import json
import logging
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Iterable, Iterator

from trtq import cache
from trtq.runtime import result
from trtq.runtime.errors import InputError
from trtq.runtime.files import sha256

log = logging.getLogger(__name__)

INCOMING = ".trtq-incoming"  # a whole result on its way in
USUAL_FILES = (
    result.ENGINE,
    result.MODEL,
    result.PLAN,
    result.PAGE,
    result.REPORT,
    result.TRTEXEC,
    result.DEEPSTREAM,
)


class Destination:
    """Only a file that an earlier report lists, and that has not changed since, is replaced or removed."""

    def __init__(self, folder: Path, plan: Path | None = None, inputs: Iterable[object] = ()) -> None:
        self.folder = folder
        self._plan = plan  # the one being built, so writing over it loses nothing
        self._inputs = [Path(each) for each in (plan, *inputs) if isinstance(each, (str, Path))]

    def check(self, model: object) -> None:
        """Find now what would stop the result from being written at the end."""
        with self._writing():
            existing = next(path for path in (self.folder, *self.folder.absolute().parents) if path.exists())
            tempfile.TemporaryFile(dir=existing).close()
            self._take_in()
            self._refuse_to_replace([*USUAL_FILES, *_listed(self.folder)])
        written = {(folder / result.MODEL).resolve() for folder in (self.folder, self.closest().folder)}
        if isinstance(model, (str, Path)) and Path(model).resolve() in written:
            raise InputError(f"The result would replace its own input, {model}. Give another folder with -o.")
        self._warn_of_closest([*USUAL_FILES, *_listed(self.closest().folder)])

    def check_calibration(self, certain: bool) -> None:
        """The same for calib.cache. A search is not `certain` to write it, since it may end in float."""
        with self._writing():
            if certain:
                self._refuse_to_replace([result.CALIBRATION])
            elif path := self._in_the_way([result.CALIBRATION]):
                log.warning(f"If this build chooses INT8, {path} will be in the way. Move it now.")
        self._warn_of_closest([result.CALIBRATION])

    def _warn_of_closest(self, names: Iterable[str]) -> None:
        # Only a miss goes there, so this is no reason to refuse the build.
        closest = self.closest()
        with suppress(OSError):
            is_a_file = closest.folder.is_file()
            if path := closest.folder if is_a_file else closest._in_the_way(names):
                log.warning(f"If this build misses, {path} may be in the way. Move it now.")

    def closest(self) -> Destination:
        """Where a run that missed goes."""
        return Destination(self.folder / result.CLOSEST, self._plan)

    def spare(self, name: str) -> Destination:
        """A new sub-folder, for a finished result that cannot go to its own place."""
        folders = (self.folder / f"{name}-{number}" for number in count(2))
        return Destination(next(folder for folder in folders if not os.path.lexists(folder)))

    def remove_miss(self) -> None:
        """Remove what an earlier run that missed left in closest/."""
        closest = self.closest()
        folder = closest.folder
        if folder.is_symlink() or _report(folder).get("met") is not False:
            return
        # It stays whole: a plan left without its report would be in the way of the next miss.
        if any(path.resolve().is_relative_to(folder.resolve()) for path in self._inputs):
            return
        try:
            removed = closest._remove_result()
        except OSError as error:
            log.warning(f"Cannot remove the earlier miss in {folder}: {error.strerror}.")
            return
        log.info(f"Removed the earlier miss in {folder}.")
        for parent in sorted({parent for name in removed for parent in Path(name).parents}, reverse=True):
            with suppress(OSError):  # it holds something else
                (folder / parent).rmdir()

    @contextmanager
    def receiving(self) -> Iterator[Path]:
        """Yield an empty folder to fill. It takes the earlier result's place only if it is finished."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._take_in()
            with cache.atomic(self.folder / INCOMING) as draft:
                draft.mkdir()
                yield draft
                self._refuse_to_replace(_file_names(draft))
            self._take_in()

    def _take_in(self) -> None:
        # The report leaves first and comes last, so no reader sees a mix. After a kill this runs again.
        incoming = self.folder / INCOMING
        if (incoming / result.REPORT).exists():
            self._remove_result()
            for name in sorted(_file_names(incoming), key=lambda name: name == result.REPORT):
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (incoming / name).replace(self.folder / name)
        if incoming.exists():
            shutil.rmtree(incoming)

    def _remove_result(self) -> list[str]:
        names = [name for name in (result.REPORT, *_listed(self.folder)) if self._is_ours(name)]
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
        return names

    def _refuse_to_replace(self, names: Iterable[str]) -> None:
        if path := self._in_the_way(names):
            raise InputError(
                f"The result would replace {path}, which trtq did not write or which has been changed. "
                "Move it, or give another folder with -o."
            )

    def _in_the_way(self, names: Iterable[str]) -> Path | None:
        for name in names:
            path = self.folder / name
            is_the_plan = name == result.PLAN and self._plan and path.resolve() == self._plan.resolve()
            if (path.exists() or path.is_symlink()) and not (is_the_plan or self._is_ours(name)):
                return path
        return None

    def _is_ours(self, name: str) -> bool:
        listed, path = _listed(self.folder), self.folder / name
        if name == result.REPORT:
            return bool(listed)
        inside = path.resolve() == self.folder.resolve() / name and not Path(name).is_absolute()
        return inside and path.is_file() and listed.get(name) == sha256(path)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write the result to {self.folder}: {error.strerror}. Give another folder with -o."
            ) from error


def file_hashes(folder: Path) -> dict[str, str]:
    return {name: sha256(folder / name) for name in _file_names(folder)}


def _file_names(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _listed(folder: Path) -> dict[str, str]:
    """What the folder's report says was written with it; nothing if that is not a report of ours."""
    with suppress(ValueError, KeyError, TypeError):
        return dict(_report(folder)[result.FILES])
    return {}


def _report(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / result.REPORT).read_bytes()))
    return {}
