"""Failures that a user can act on. Each message names the cause and the remedy."""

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
