"""A streaming histogram of |x| that does not depend on the order or batching of the samples.

Values are counted in fine bins over a power-of-two range. Growing the range merges whole bins, so the
counts are those that knowing the final range beforehand would have given.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from trtq_calibrators.masks import MASK_CEILING, is_mask

BINS = 2048
_FINE_BITS = 14
FINE_BINS = 1 << _FINE_BITS
_CHUNK = 1 << 20  # values binned at once, which bounds the memory used


def _exponent(magnitude: float) -> int:
    """The least e with magnitude < 2**e."""
    return math.frexp(magnitude)[1]


@dataclass(frozen=True)
class _Fine:
    """Counts over [0, 2**_exponent(peak))."""

    counts: np.ndarray
    least: float
    peak: float

    @classmethod
    def of(cls, magnitudes: np.ndarray) -> _Fine:
        peak = float(magnitudes.max())
        places = np.ldexp(magnitudes, _FINE_BITS - _exponent(peak)).astype(np.intp)
        return cls(np.bincount(places, minlength=FINE_BINS), float(magnitudes.min()), peak)

    def __add__(self, other: _Fine) -> _Fine:
        narrow, wide = sorted((self, other), key=lambda part: part.peak)
        doublings = min(_exponent(wide.peak) - _exponent(narrow.peak), _FINE_BITS) if narrow.peak else 0
        merged = narrow.counts
        for _ in range(doublings):
            merged = merged[::2] + merged[1::2]
        counts = wide.counts.copy()
        counts[: len(merged)] += merged
        return _Fine(counts, min(self.least, other.least), wide.peak)


_EMPTY = _Fine(np.zeros(FINE_BINS, np.int64), 0.0, 0.0)


class Histogram:
    """Non-finite values and attention masks are not counted."""

    def __init__(self) -> None:
        self._ordinary = _EMPTY
        # Very negative values, by octave. Only the whole data set tells whether they are a mask.
        self._suspects: dict[int, _Fine] = {}

    def add(self, values: np.ndarray) -> None:
        flat = np.ravel(values)
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(np.result_type(flat.dtype, np.float32), copy=False)
            if not MASK_CEILING < chunk.min() <= chunk.max() < math.inf:
                chunk = chunk[np.isfinite(chunk)]
                suspect = chunk <= MASK_CEILING
                self._add_suspects(-chunk[suspect])
                chunk = chunk[~suspect]
            if chunk.size:
                self._ordinary += _Fine.of(np.abs(chunk))

    @staticmethod
    def fine_range(low: float, high: float) -> float | None:
        """For binning elsewhere, as on a GPU: the upper edge for a tensor with this minimum and maximum.

        Count |x| in FINE_BINS equal bins from 0 to that edge, and pass them to `add_counts`.
        None means that the tensor must go through `add`.
        """
        peak = max(-low, high)
        # Past these peaks, binning in float32 would overflow or lose bits.
        if MASK_CEILING < low <= high and 1e-30 < peak < 1e30:
            return math.ldexp(1, _exponent(peak))
        return None

    def add_counts(self, counts: np.ndarray, peak: float) -> None:
        """Add one tensor, binned as `fine_range` says. `peak` is its largest magnitude."""
        self._ordinary += _Fine(np.asarray(counts, np.int64), 0.0, float(peak))

    def merge(self, other: Histogram) -> None:
        """Add all that `other` has seen."""
        self._ordinary += other._ordinary
        for part in other._suspects.values():
            self._set_aside(part)

    @property
    def peak(self) -> float:
        """The largest magnitude counted; 0 for a dead tensor."""
        return self._counted().peak

    def counts(self) -> np.ndarray:
        """BINS whole counts over [0, peak]."""
        fine = self._counted()
        if not fine.peak:
            return np.pad(fine.counts[:1], (0, BINS - 1))
        end = math.ldexp(fine.peak, _FINE_BITS - _exponent(fine.peak))
        used = int(end) + 1
        below = np.append(0, np.cumsum(fine.counts[:used]))
        # Sharing a fine bin between two bins avoids a ripple that the KL search would take for detail.
        inner = np.interp(np.arange(BINS) * (end / BINS), np.append(np.arange(used), end), below)
        return np.diff(np.append(np.rint(inner).astype(np.int64), below[-1]))

    def _add_suspects(self, magnitudes: np.ndarray) -> None:
        octaves = np.frexp(magnitudes)[1]
        for octave in np.unique(octaves):
            self._set_aside(_Fine.of(magnitudes[octaves == octave]))

    def _set_aside(self, part: _Fine) -> None:
        octave = _exponent(part.peak)
        self._suspects[octave] = self._suspects[octave] + part if octave in self._suspects else part

    def _counted(self) -> _Fine:
        counted = self._ordinary
        for octave in sorted(self._suspects):
            part = self._suspects[octave]
            if not is_mask(part.least, part.peak, counted.peak):
                counted += part
        return counted
