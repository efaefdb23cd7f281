"""Cutting what a source yields into single samples of the model's names, shapes and types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np

from trtq.inputs.slots import Slot, describe
from trtq.runtime.errors import InputError, nearest

MAX_SAMPLES = 100_000
MAX_SAMPLE_BYTES = 2**30
LABEL_NAMES = ("label", "labels")

Feeds = dict[str, np.ndarray]


class Record(NamedTuple):
    """One or more samples. An array needs only `shape`, `dtype`, iteration and `__array__`.

    `label` holds for all of them unless they have `labels`. `single` says that there is no batch axis.
    """

    origin: str
    arrays: Mapping[str, Any]
    labels: Sequence[Any] | None = None
    label: Any = None
    single: bool = False


class Sample(NamedTuple):
    """Feeds that the model takes as they are, with their batch axis."""

    feeds: Feeds
    label: Any


def single_samples(record: Record, slots: Sequence[Slot]) -> Iterator[Sample]:
    slots = _present(record, slots)
    columns = {slot.name: _column(record, slot) for slot in slots}
    counts = {name: count for name, (count, _) in columns.items() if count is not None}
    if len(set(counts.values())) > 1:
        found = ", ".join(f"{count} of {name!r}" for name, count in counts.items())
        raise InputError(f"{record.origin} holds {found}. Give each input the same number of samples.")
    count = max(counts.values(), default=1)
    if count > MAX_SAMPLES:
        raise InputError(f"{record.origin} holds over {MAX_SAMPLES:,} samples. A few hundred are enough.")
    if record.labels is not None and len(record.labels) != count:
        raise InputError(
            f"{record.origin} has {len(record.labels)} labels for {count} samples. Give one each."
        )
    for index in range(count):
        origin = record.origin if count == 1 else f"{record.origin}, sample {index}"
        feeds = {slot.name: _typed(origin, slot, next(columns[slot.name][1])) for slot in slots}
        _check_named_sizes(origin, slots, feeds)
        yield Sample(feeds, record.label if record.labels is None else record.labels[index])


def _present(record: Record, slots: Sequence[Slot]) -> list[Slot]:
    for slot in slots:
        if slot.name not in record.arrays and not slot.optional:
            raise InputError(
                f"{record.origin} has no array for the input {slot.name!r}; it has {list(record.arrays)}. "
                f"Name each array after its input: {', '.join(map(str, slots))}."
            )
    present = [slot for slot in slots if slot.name in record.arrays]
    # A misspelt optional argument would otherwise be left out in silence.
    absent = [slot.name for slot in slots if slot not in present]
    for name in record.arrays.keys() - {slot.name for slot in slots}:
        if (hint := nearest(name, absent, 0.8)) or not present:
            raise InputError(f"{record.origin} has an array {name!r}, which the model does not take.{hint}")
    return present


def _column(record: Record, slot: Slot) -> tuple[int | None, Iterator[np.ndarray]]:
    """How many samples an array holds (None if all share it), and each one's value."""
    origin, array = record.origin, record.arrays[slot.name]
    shape = tuple(array.shape)
    # An input fixed at one row takes a stack of rows too, even beside inputs of another batch size.
    by_rows = slot.batched or ((slot.dims or ())[:1] == (1,) and not slot.accepts(shape))
    if by_rows and shape and not record.single and slot.accepts(shape[1:], 1):
        count, each, values = shape[0], shape[1:], (np.asarray(row)[None] for row in array)
    elif by_rows and slot.accepts(shape, 1):
        count, each, values = 1, shape, (np.asarray(whole)[None] for whole in [array])
    elif shape and slot.accepts(shape[1:]):
        count, each, values = shape[0], shape[1:], (np.asarray(row) for row in array)
    elif slot.accepts(shape):
        _check_size(origin, slot, array.dtype, shape)
        return None, repeat(np.asarray(array))
    else:
        channels_moved = len(shape) == 4 and any(
            slot.accepts([shape[axis] for axis in order], 1) for order in ((3, 1, 2), (2, 3, 1))
        )
        remedy = (
            "Transpose it: its channels are on another axis" if channels_moved else "Samples go along axis 0"
        )
        raise InputError(f"{origin} has the shape {describe(shape)} for the input {slot}. {remedy}.")
    _check_size(origin, slot, array.dtype, each)
    return count, values


def _check_size(origin: str, slot: Slot, dtype: np.dtype, shape: Sequence[int]) -> None:
    if prod(shape) * dtype.itemsize > MAX_SAMPLE_BYTES:
        raise InputError(f"{origin}: one sample of {slot.name!r} takes over 1 GiB. Use smaller samples.")


def _typed(origin: str, slot: Slot, value: np.ndarray) -> np.ndarray:
    subject = f"{origin}: the input {slot.name!r}"
    dtype = slot.dtype or (np.dtype(np.float32) if value.dtype.kind == "f" else value.dtype)
    wants_float, is_float = dtype.kind not in "biu", value.dtype.kind == "f"
    if value.dtype.kind not in "biuf":
        raise InputError(f"{subject} holds {value.dtype.name} values. Save it as numbers.")
    if is_float and np.isnan(value).any():
        raise InputError(f"{subject} holds NaN. Remove the sample, or fix the preprocessing that made it.")
    # Zeros and ones are a mask in any type. Other integers for a float input are usually raw pixels.
    if is_float != wants_float and not ((value == 0) | (value == 1)).all():
        remedy = "Apply the model's preprocessing first" if wants_float else "Save it in that type"
        raise InputError(f"{subject} holds {value.dtype.name}, and the model takes {dtype.name}. {remedy}.")
    with np.errstate(over="ignore"):
        typed = value.astype(dtype, order="C")
    if wants_float:
        masked = np.isneginf(value) if "mask" in slot.name.lower() else False
        fits = bool((np.isfinite(typed) | masked).all())
    else:
        fits = np.array_equal(typed, value)
    if not fits:
        raise InputError(
            f"{subject} holds values from {value.min()} to {value.max()}, which {dtype.name} cannot take. "
            "Remove the sample, or fix the preprocessing that made it."
        )
    return typed


def _check_named_sizes(origin: str, slots: Sequence[Slot], feeds: Feeds) -> None:
    seen: dict[str, tuple[str, int]] = {}
    for slot in slots:
        for dim, size in zip((slot.dims or ())[1:], feeds[slot.name].shape[1:]):
            # Some exporters give one placeholder to dimensions that have nothing in common.
            if isinstance(dim, str) and dim.isidentifier() and slot.dims and slot.dims.count(dim) == 1:
                other, expected = seen.setdefault(dim, (slot.name, size))
                if size != expected:
                    raise InputError(
                        f"{origin}: the dimension {dim!r} is {expected} in {other!r} and {size} in "
                        f"{slot.name!r}. Give both the same size."
                    )
