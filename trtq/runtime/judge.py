"""The one measure of output error, for real engines and simulated ones alike."""

from __future__ import annotations

import math
from typing import Mapping

import numpy as np

from trtq.runtime.channels import ChannelErrors
from trtq.runtime.detections import DetectionCount
from trtq.runtime.detector import Detector
from trtq.runtime.errors import InputError
from trtq.runtime.values import Accuracy
from trtq_calibrators.masks import BEYOND_ACTIVATIONS, MASK_CEILING

_MASK_FILLS = (-1e4, -65504.0)


class Judge:
    """Compares outputs with their references, batch by batch.

    A position where the reference is NaN is padding. Rows past the reference's last are batch filler.
    """

    def __init__(self, detector: Detector | None = None) -> None:
        self._outputs: dict[str, _FloatError | _Mismatches] = {}
        self._classifier: str | None = None
        self._top1 = _Mismatches()
        self._detections = DetectionCount(detector)

    def add(self, reference: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> None:
        expected = {name: np.atleast_1d(array) for name, array in reference.items()}
        if missing := expected.keys() - actual.keys():
            raise InputError(
                f"The engine has no output {min(missing)!r}, only {', '.join(map(repr, actual))}. "
                "Give references made from the same model."
            )
        got = {name: np.atleast_1d(actual[name])[: len(array)] for name, array in expected.items()}
        for name, array in expected.items():
            is_float = array.dtype.kind == "f"
            self._outputs.setdefault(name, _FloatError() if is_float else _Mismatches()).add(array, got[name])
            if is_float and array.ndim == 2 and array.shape[1] > 1 and self._classifier in (None, name):
                self._classifier = name
                self._add_answers(array, got[name])
        self._detections.add(expected, got)

    def result(self) -> Accuracy:
        if not self._outputs:
            raise InputError("There are no reference outputs to compare with. Give at least one sample.")
        errors = {name: output.error() for name, output in self._outputs.items()}
        top1 = 1 - self._top1.error() if self._top1.count else None
        return Accuracy(max(errors.values()), errors, top1, self._detections.result())

    def _add_answers(self, expected: np.ndarray, got: np.ndarray) -> None:
        if expected.shape == got.shape:
            real = ~np.isnan(expected).any(axis=1)
            answers = np.where(np.isnan(got).any(axis=1), -1, got.argmax(axis=1))
            self._top1.add(expected.argmax(axis=1)[real], answers[real])


def in_any_order(
    reference: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each output's values sorted, and stretched to one length. For what two builds of an NMS select."""

    def stretched(name: str, array: np.ndarray) -> np.ndarray:
        values = np.sort(array, axis=None).astype(np.float64) if array.size else np.zeros(1)
        # From the largest down, since that is where a NaN is sorted.
        return values[np.linspace(len(values) - 1, 0, max(reference[name].size, 1)).round().astype(int)]

    return (
        {name: stretched(name, array) for name, array in reference.items()},
        {name: stretched(name, array) for name, array in actual.items() if name in reference},
    )


class _Mismatches:
    def __init__(self) -> None:
        self.count = self._wrong = 0

    def add(self, expected: np.ndarray, got: np.ndarray) -> None:
        self.count += expected.size
        self._wrong += int(np.sum(expected != got)) if expected.shape == got.shape else expected.size

    def error(self) -> float:
        return self._wrong / max(self.count, 1)


class _FloatError:
    """RMS error over RMS: of the whole output, or of its worst group of channels."""

    def __init__(self) -> None:
        self._finite = True
        self._signal = self._noise = 0.0
        # Channels come first or last, and only the values tell which.
        self._axes = {1: ChannelErrors(), -1: ChannelErrors()}

    def add(self, expected: np.ndarray, got: np.ndarray) -> None:
        if expected.shape != got.shape:
            got = np.zeros_like(expected)  # all of it counts as lost
        expected, got = expected.astype(np.float64), got.astype(np.float64)
        masked = (expected <= -BEYOND_ACTIVATIONS) | np.isin(expected, _MASK_FILLS)
        counted = ~(np.isnan(expected) | (masked & (got <= MASK_CEILING)))
        if not counted.all():
            expected, got = np.where(counted, expected, 0), np.where(counted, got, 0)
        self._finite &= bool(np.isfinite(got).all() and np.isfinite(expected).all())
        if not self._finite or not expected.size:
            return
        signal, noise = expected**2, (expected - got) ** 2
        self._signal += float(signal.sum())
        self._noise += float(noise.sum())
        for axis in list(self._axes)[: expected.ndim - 1]:
            self._axes[axis].add(axis, expected, signal, noise, counted)

    def error(self) -> float:
        if not self._finite:
            return math.inf
        grouped = [error for channels in self._axes.values() for error in channels.group_errors()]
        if not self._signal:
            return float(self._noise > 0)
        return max(grouped, default=math.sqrt(self._noise / self._signal))
