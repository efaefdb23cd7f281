"""Rewriting a model so that it computes the same function on values that FP16 holds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from trtq.export.half import half_nodes
from trtq.graph.editing import Editor, array_of, attribute, set_attributes
from trtq.recipe.fp16 import algebra
from trtq.recipe.fp16.bounds import Fp16Settings
from trtq.recipe.fp16.exponents import HALF_SHIFT, Exponents, choose_exponents
from trtq.recipe.fp16.islands import never_half
from trtq.recipe.fp16.masks import Masks, fill_size, find_masks, shrink_masks
from trtq.recipe.fp16.ranges import Range, Ranges
from trtq.recipe.fp16.windows import Slot, Use, Window, find_windows

_DEFAULTS = Fp16Settings()


class Risk(NamedTuple):
    tensor: str
    # From the smallest magnitude that matters to the largest, partial sums included.
    range: tuple[float, float]
    remedy: str


@dataclass(frozen=True)
class Fp16Scaling:
    model: ir.Model
    # The reason, by node name.
    keep_fp32: dict[str, str]
    risks: list[Risk]


def scale_from_ranges(
    model: ir.Model, ranges: Ranges, settings: Fp16Settings = _DEFAULTS, *, unscaled: Collection[str] = ()
) -> Fp16Scaling:
    """Scale a cleaned model in place, by what `measure_ranges` found. It stays FP32, and keeps its names.

    Inner tensors may now hold a multiple of their old values, except those named in `unscaled`.
    """
    measured = {name: Range(*found) for name, found in ranges.items()}
    keep_fp32 = dict(never_half(model, measured))
    nodes, editor = half_nodes(model, keep_fp32), Editor(model)
    masks = find_masks(model, measured)
    risks = list(_mask_risks(model, masks))
    shrink_masks(editor, masks)
    measured |= {
        name: found._replace(peak=max(found.peak, masks.unshrunk[name]))
        for name, found in measured.items()
        if name in masks.unshrunk
    }
    masked: set[Slot] = {
        *masks.tensors,
        *((node, index) for node, index in masks.sources if index is not None),
    }
    windows = find_windows(model, nodes, measured, masked, settings)
    if any(window.at_risk for window in windows.values()):
        named = {value for node in model.graph for value in node.outputs if value.name in unscaled}
        exponents = choose_exponents(model, nodes, windows, masked | named)
        risks += _range_risks(model, windows, exponents)
        keep_fp32 |= _apply(model, editor, windows, exponents)
    return Fp16Scaling(model, keep_fp32, risks)


def _mask_risks(model: ir.Model, masks: Masks) -> Iterator[Risk]:
    for node, index in masks.sources:
        value, size = (
            node.outputs[0] if index is None else _tensor(model, (node, index)),
            fill_size((node, index)),
        )
        yield Risk(str(value.name), (size, size), f"mask shrunk to {masks.size:,.0f}")


def _tensor(model: ir.Model, slot: Slot) -> ir.Value:
    if isinstance(slot, ir.Value):
        return slot
    reader, index = slot
    value = model.graph.outputs[index] if reader is None else reader.inputs[index]
    assert value is not None
    return value


def _range_risks(model: ir.Model, windows: Mapping[Slot, Window], exponents: Exponents) -> Iterator[Risk]:
    for slot, exponent in exponents.of.items():
        value, window = _tensor(model, slot), windows.get(slot, Window())
        if not window.at_risk or not (slot is value or value.is_initializer()):
            continue
        if not window.holds(exponent):
            remedy = "kept in FP32"
        elif exponent:
            remedy = f"{'divided' if exponent > 0 else 'multiplied'} by 2^{abs(exponent)}"
        else:
            remedy = "none needed: its subnormal values keep enough digits"
        yield Risk(str(value.name), window.span, remedy)


def _apply(
    model: ir.Model, editor: Editor, windows: Mapping[Slot, Window], exponents: Exponents
) -> dict[str, str]:
    """Change the model, and return the nodes that must stay FP32."""
    reasons = {
        slot: _reason(_tensor(model, slot), window)
        for slot, window in windows.items()
        if not window.holds(exponents.of[slot])
    }
    keep_fp32 = {}
    for node in exponents.fp32_nodes:
        touched = (*node.outputs, *((node, index) for index in range(len(node.inputs))), *node.inputs)
        if causes := [reasons[slot] for slot in touched if slot in reasons]:
            keep_fp32[str(node.name)] = causes[0]
    uses = {slot: _tensor(model, slot) for slot in exponents.of if not isinstance(slot, ir.Value)}
    for use, value in uses.items():
        (reader, index), exponent = use, exponents.of[use]
        if reader is not None and exponent:
            _scale_epsilon(reader, index, exponent)
        if reader is not None and exponent and (array := array_of(value)) is not None:
            editor.set_constant(reader, index, _divided(array, exponent))
        elif shift := exponent - exponents.of.get(value, exponent):
            added = _insert_mul(editor, use, value, shift)
            if (reason := reasons.get(value) or reasons.get(use)) or abs(shift) > HALF_SHIFT:
                keep_fp32[str(added.name)] = reason or f"its factor of 2^{-shift} is beyond FP16"
    return keep_fp32


def _reason(value: ir.Value, window: Window) -> str:
    least, peak = window.span
    cause = (
        "is too wide for FP16 at any scale"
        if window.lowest > window.highest
        else "is needed at its true scale"
    )
    return f"{value.name!r}, from {least:.3g} to {peak:.3g}, {cause}"


def _scale_epsilon(node: ir.Node, index: int, exponent: int) -> None:
    scaled_with = algebra.epsilon_operand(node)
    if scaled_with and scaled_with[0] == index:
        epsilon = attribute(node, "epsilon", 1e-5) * 2.0 ** (-exponent * scaled_with[1])
        set_attributes(node, epsilon=max(epsilon, float(np.finfo(np.float32).smallest_normal)))


def _divided(array: np.ndarray, exponent: int) -> np.ndarray:
    # Only a bound such as Clip's can overflow here, and infinity bounds as well.
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(array, -exponent))


def _insert_mul(editor: Editor, use: Use, value: ir.Value, shift: int) -> ir.Node:
    reader, index = use
    anchor = reader or value.producer()
    assert anchor is not None
    factor = editor.constant(anchor, "factor", np.array(2.0**-shift, np.float32))
    if reader is None:
        others = value.uses()
        result = editor.after(value, "Mul", factor)
        for other, position in others:
            other.replace_input_with(position, value)
    else:
        result = editor.before(reader, "Mul", value, factor)
        result.type, result.shape = ir.TensorType(ir.DataType.FLOAT), value.shape
        reader.replace_input_with(index, result)
    added = result.producer()
    assert added is not None
    return added
