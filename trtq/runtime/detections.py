"""Counting the reference's detections that an engine keeps, and those that it adds. Needs no labels."""

from __future__ import annotations

from typing import Mapping, NamedTuple

import numpy as np

from trtq.runtime.detector import Detector, recognise
from trtq.runtime.values import Detections

_SAME_OBJECT_IOU = 0.5
_MOST_CANDIDATES = 3000
_MOST_DETECTIONS = 300


class _Boxes(NamedTuple):
    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, places: np.ndarray) -> _Boxes:
        return _Boxes(*(values[places] for values in self))

    def overlap(self, corners: np.ndarray, label: float) -> np.ndarray:
        """The IoU of one box with each of these; 0 for another class."""
        shared = np.minimum(self.corners[:, 2:], corners[2:]) - np.maximum(self.corners[:, :2], corners[:2])
        both = shared.clip(0).prod(axis=1)
        areas = (self.corners[:, 2:] - self.corners[:, :2]).prod(axis=1) + (corners[2:] - corners[:2]).prod()
        return np.where(self.labels == label, both / np.maximum(areas - both, 1e-12), 0)


class DetectionCount:
    def __init__(self, detector: Detector | None) -> None:
        self._detector = detector
        self._first_batch = True
        self._reference = self._kept = self._added = 0

    def add(self, reference: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> None:
        if self._first_batch and not self._detector:
            self._detector = recognise(reference)
        self._first_batch = False
        if not self._detector:
            return
        for expected, got in zip(_detect(self._detector, reference), _detect(self._detector, actual)):
            kept = _matches(expected, got)
            self._reference += len(expected.scores)
            self._kept += kept
            self._added += len(got.scores) - kept

    def result(self) -> Detections | None:
        return Detections(self._reference, self._kept, self._added) if self._detector else None


def _detect(detector: Detector, outputs: Mapping[str, np.ndarray]) -> list[_Boxes]:
    """Each image's boxes that reach the threshold, best first."""
    with np.errstate(invalid="ignore", over="ignore"):  # non-finite outputs fail the error limit already
        candidates = detector.decode(outputs)
    images = []
    for boxes in map(_Boxes._make, zip(*candidates)):
        boxes = boxes.take((boxes.scores >= detector.threshold) & np.isfinite(boxes.corners).all(axis=1))
        boxes = boxes.take(np.argsort(-boxes.scores, kind="stable")[:_MOST_CANDIDATES])
        images.append(boxes if detector.scores == "labelled" else _suppress(boxes))
    return images


def _suppress(boxes: _Boxes) -> _Boxes:
    """Non-maximum suppression, within each class."""
    alive, chosen = np.ones(len(boxes.scores), bool), []
    for place in range(len(alive)):
        if alive[place]:
            chosen.append(place)
            if len(chosen) == _MOST_DETECTIONS:
                break
            alive &= boxes.overlap(boxes.corners[place], boxes.labels[place]) < _SAME_OBJECT_IOU
    return boxes.take(np.array(chosen, int))


def _matches(wanted: _Boxes, offered: _Boxes) -> int:
    """How many wanted boxes find an offered one, each of which serves once."""
    free = np.ones(len(offered.scores), bool)
    for corners, label in zip(wanted.corners, wanted.labels):
        overlap = offered.overlap(corners, label) * free
        if overlap.max(initial=0) >= _SAME_OBJECT_IOU:
            free[overlap.argmax()] = False
    return int(np.sum(~free))
