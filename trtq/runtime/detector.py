"""How a detector lays out its boxes: recognised from its outputs, or described by the user."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Mapping

import numpy as np

from trtq.runtime.errors import InputError
from trtq.runtime.values import Value

_CHOICES = {
    "layout": ("rows", "columns", "grid"),
    "boxes": ("xywh", "xyxy"),
    "scores": ("classes", "objectness", "labelled"),
}
_EXAMPLE = "output=output0,layout=rows,boxes=xyxy,scores=classes"
_LEAST_CANDIDATES = 16
_LEAST_PIXELS = 16
_GRID_THRESHOLD = 0.65  # FastestDet's scores are geometric means, and run higher than YOLO's


@dataclass(frozen=True)
class Detector(Value):
    output: str
    layout: str = "rows"  # rows [N, boxes, values], columns [N, values, boxes], or FastestDet's grid
    boxes: str = "xywh"  # the first four values: centre and size, or xyxy for two corners
    # What follows them: a score per class, an objectness before those, or one score and its label.
    scores: str = "classes"
    score_output: str | None = None  # where those are, if not in `output`
    classes: int | None = None  # needed if masks or key points follow the scores
    threshold: float = 0.25

    @classmethod
    def parse(cls, text: str) -> Detector:
        """Read a description such as "output=output0,layout=rows,boxes=xyxy"."""
        keys = [field.name for field in fields(cls)]
        given: dict[str, Any] = {}
        for part in text.split(","):
            key, _, value = (word.strip() for word in part.partition("="))
            if key not in keys:
                raise InputError(
                    f"A detector has no {key!r}. Its keys are {', '.join(keys)}, as in {_EXAMPLE}."
                )
            if value not in _CHOICES.get(key, [value]):
                raise InputError(f"A detector's {key} is {' or '.join(_CHOICES[key])}, not {value!r}.")
            try:
                given[key] = {"classes": int, "threshold": float}.get(key, str)(value)
            except ValueError:
                raise InputError(f"A detector's {key} must be a number, not {value!r}.") from None
        if "output" not in given:
            raise InputError(f"Name the output that holds the detector's boxes, as in {_EXAMPLE}.")
        if given.get("classes", 1) < 1 or not 0 < given.get("threshold", 0.5) < 1:
            raise InputError("A detector's classes must be 1 or more, and its threshold between 0 and 1.")
        return cls(**given)

    def decode(self, outputs: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Corners [N, boxes, 4], scores [N, boxes] and labels [N, boxes] of all candidates."""
        values = self._rows(outputs)
        if self.layout == "grid":
            return _decode_grid(values)
        boxes, rest = values[..., :4], values[..., 4:]
        corners = boxes if self.boxes == "xyxy" else _corners(boxes[..., :2], boxes[..., 2:])
        if self.scores == "labelled":
            return corners, rest[..., 0], rest[..., 1]
        scores = rest[..., 1:] * rest[..., :1] if self.scores == "objectness" else rest
        scores = scores[..., : self.classes]
        return corners, scores.max(axis=-1), scores.argmax(axis=-1)

    def _rows(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The outputs as one array, with each candidate's values along the last axis."""
        names = [self.output, *filter(None, [self.score_output])]
        rank = 4 if self.layout == "grid" else 3
        least = 5 if self.scores == "classes" and self.layout != "grid" else 6
        if all(name in outputs and outputs[name].ndim == rank for name in names):
            parts = [np.moveaxis(outputs[name], -1 if self.layout == "rows" else 1, -1) for name in names]
            if parts[0].shape[:-1] == parts[-1].shape[:-1] and sum(p.shape[-1] for p in parts) >= least:
                return np.concatenate(parts, axis=-1).astype(np.float32, copy=False)
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in outputs.items())
        raise InputError(
            f"The detector's description needs {' and '.join(names)} with {rank} axes and {least} or more "
            f"values a box, but the outputs are {shapes}. Correct the description."
        )


def _corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def _decode_grid(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell holds an objectness, the logits of its box's offset and size, and class probabilities."""
    count, height, width, _ = cells.shape
    places = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    centres = (places + np.tanh(cells[..., 1:3])) / (width, height)
    sizes = (1 + np.tanh(cells[..., 3:5] / 2)) / 2
    classes = cells[..., 5:]
    scores = cells[..., 0].clip(0) ** 0.6 * classes.max(axis=-1).clip(0) ** 0.4
    corners = _corners(centres, sizes).reshape(count, -1, 4)
    return corners, scores.reshape(count, -1), classes.argmax(axis=-1).reshape(count, -1)


def recognise(outputs: Mapping[str, np.ndarray]) -> Detector | None:
    """The layout of the first output whose shape and values are those of a usual detector."""
    for name, array in outputs.items():
        if array.dtype.kind != "f" or not array.size or array.ndim not in (3, 4):
            continue
        detector = _recognise_grid(name, array) if array.ndim == 4 else _recognise_list(name, array)
        if detector:
            return detector
    return None


def _are_probabilities(values: np.ndarray, axis: tuple[int, ...] | None = None) -> Any:
    return (values.min(axis=axis) >= 0) & (values.max(axis=axis) <= 1)


def _recognise_grid(name: str, array: np.ndarray) -> Detector | None:
    if array.shape[1] < 6 or not _are_probabilities(array[:, 0]) or _are_probabilities(array[:, 1:5]):
        return None
    classes = array[:, 5:]
    if _are_probabilities(classes) and np.allclose(classes.sum(axis=1), 1, atol=0.01):
        return Detector(name, "grid", threshold=_GRID_THRESHOLD)
    return None


def _recognise_list(name: str, array: np.ndarray) -> Detector | None:
    layout = "rows" if array.shape[1] > array.shape[2] else "columns"
    rows = array if layout == "rows" else array.swapaxes(1, 2)
    if rows.shape[1] < _LEAST_CANDIDATES or rows.shape[2] < 5:
        return None
    boxes, rest = rows[..., :4], rows[..., 4:]
    scores = int(np.cumprod(_are_probabilities(rest, (0, 1))).sum())
    in_pixels = (boxes.max(axis=(0, 1)) > 1).all() and boxes.max() > _LEAST_PIXELS
    # Most of a detector's candidates are background.
    if not scores or not in_pixels or np.median(rest[..., 0]) > 0.25 or not rest[..., 0].any():
        return None
    if rest.shape[-1] == 2 and (rest[..., 1] % 1 == 0).all() and (boxes[..., 2:] >= boxes[..., :2]).all():
        return Detector(name, layout, "xyxy", "labelled")
    if boxes[..., 2:].min() < 0:
        return None
    # Behind an objectness, class scores are not trained to vanish on the background.
    if scores > 1 and np.median(rest[..., 1:scores].max(axis=-1)) > 0.05:
        return Detector(name, layout, scores="objectness", classes=scores - 1)
    return Detector(name, layout, classes=scores)
