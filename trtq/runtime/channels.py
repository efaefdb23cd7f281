"""Error by groups of channels, so that large values (boxes) cannot hide the error in small ones (scores)."""

from __future__ import annotations

import numpy as np

_MIXED = 32  # ranges this many times apart, with nothing between, are different quantities
_LEAST_VALUES = 8  # per channel; with fewer, a channel can look small by chance
_SILENT_PROBABILITY = 1e-3
_SILENT_SHARE = 0.02  # of the output's RMS, or of 1 if that is less


class ChannelErrors:
    """Running sums for each place along one axis of an output."""

    def __init__(self) -> None:
        self._sizes: set[int] = set()
        self._sums = self._bounds = np.empty((0, 0))

    def add(
        self, axis: int, expected: np.ndarray, signal: np.ndarray, noise: np.ndarray, counted: np.ndarray
    ) -> None:
        self._sizes.add(expected.shape[axis])
        if len(self._sizes) > 1:
            return  # an axis that varies holds positions, not channels
        others = tuple(np.delete(np.arange(expected.ndim), axis))
        sums = np.stack([values.sum(axis=others) for values in (signal, noise, counted)])
        bounds = np.stack([-expected.min(axis=others), expected.max(axis=others)])
        first = not self._sums.size
        self._sums = sums if first else self._sums + sums
        self._bounds = bounds if first else np.maximum(self._bounds, bounds)

    def group_errors(self) -> list[float]:
        """Each group's RMS error over its RMS; nothing if the ranges are not mixed."""
        return [float(np.sqrt(self._sums[1, channels].sum() / energy)) for channels, energy in self.groups()]

    def groups(self) -> list[tuple[np.ndarray, float]]:
        """Each group's channels, with the energy that its error is measured against."""
        if len(self._sizes) != 1 or self._sums[2].max() < _LEAST_VALUES:
            return []
        tiers = self._tiers()
        groups = []
        for channels, silent_rms in tiers if len(tiers) > 1 else ():
            signal, _, count = self._sums[:, channels].sum(axis=1)
            if count:
                groups.append((channels, float(max(signal, count * silent_rms**2))))
        return groups

    def _tiers(self) -> list[tuple[np.ndarray, float]]:
        """The channels of each group, with the RMS below which it counts as silent."""
        (depths, heights), peaks = self._bounds, self._bounds.max(axis=0)
        probabilities = (depths <= 0) & (heights <= 1) & (peaks.max() > _MIXED)
        rest = np.flatnonzero(~probabilities)
        rest = rest[np.argsort(peaks[rest])]
        gaps = np.flatnonzero(peaks[rest[1:]] > _MIXED * peaks[rest[:-1]])
        rms = np.sqrt(self._sums[0].sum() / self._sums[2].sum())
        groups = [(tier, _SILENT_SHARE * min(rms, 1)) for tier in np.split(rest, gaps + 1)]
        if probabilities.any():
            groups.append((np.flatnonzero(probabilities), _SILENT_PROBABILITY))
        return groups
