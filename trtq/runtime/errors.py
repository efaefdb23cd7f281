"""Failures that a user can act on. Each message names the cause and the remedy."""

import difflib
from typing import Iterable

MISSED = 3  # the exit code of a run that worked, but missed its budget or its error limit


class TrtqError(Exception):
    exit_code = 1


class InputError(TrtqError):
    """A model, sample, file or option cannot be used."""

    exit_code = 2


class DeviceError(TrtqError):
    """The device, or the worker on it, failed."""


class BuildError(DeviceError):
    """The builder refused one model. Another plan may still build."""


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    close = difflib.get_close_matches(word, list(choices), 1, likeness)
    return f" Did you mean {close[0]!r}?" if close else ""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
