"""An engine's layers, from the engine inspector or, with no GPU, from TensorRT-RTX's build log."""

from __future__ import annotations

import json
import math
import re
from dataclasses import replace
from typing import Any, Mapping, Sequence

from trtq.runtime.values import PACKED, BuiltLayer

Described = Mapping[str, Any]

# Types are given in free text. A name that holds another comes before it.
_TYPES = (
    ("bfloat16|bf16", "bf16", 2),
    ("uint8|bool", None, 1),
    ("int8", "int8", 1),
    ("fp8|float8", "fp8", 1),
    ("fp16|half", "fp16", 2),
    ("fp32|float", "fp32", 4),
    ("int32", None, 4),
    ("int64", None, 8),
)
# An ONNX node's name may hold brackets, so its entry ends at a separator or at the next entry.
_SOURCE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[ONNX Layer: |\s*$)")
_REGION = re.compile(r"\{ForeignNode\[(.*)\]\}")
_FUSED_NAME_JOINS = re.compile(r" \+ | \|\| |, |PWN\(|\)+(?=$|, | \+ )")
_ATTENTION = re.compile(r"(?<![a-z])f?mha(?![a-z])", re.IGNORECASE)
_LOGGED_LAYER = re.compile(
    r"Name: (.*?), LayerType: (\w+), Inputs: (.*), Constants: (.*), Outputs: (.*), "
    r"TacticName: (.*?), StreamId: \d+, Metadata: ?(.*)"
)
_LOGGED_TENSOR = re.compile(r"\{ Name: (.*?), Dimensions: (\[[-\d,]*\]),.*? Datatype: (\w+)")


def source_nodes(metadata: str) -> tuple[str, ...]:
    names = _SOURCE.findall(metadata)
    return tuple(dict.fromkeys(part for name in names for part in (name, *name.split(PACKED))))


def layers_from_inspector(text: str, network_layers: Sequence[str] = ()) -> list[BuiltLayer]:
    """`network_layers` names the parsed network's layers in order; TensorRT 8.5 gives no other clue."""
    # Metadata holds raw control characters, and an engine built without detail lists names alone.
    listed = json.loads(text, strict=False)["Layers"]
    described = [{"Name": layer} if isinstance(layer, str) else layer for layer in listed]
    known = set(network_layers)
    layers = [_layer(layer) for layer in described]
    layers = [replace(layer, nodes=layer.nodes or _nodes_in_name(layer.name, known)) for layer in layers]
    placed = {node for layer in layers for node in layer.nodes}
    unplaced = [name for name in network_layers if name not in placed]
    return [replace(layer, nodes=layer.nodes or _region_nodes(layer.name, unplaced)) for layer in layers]


def layers_from_log(listing: str) -> list[BuiltLayer]:
    def tensors(text: str) -> list[Described]:
        found = _LOGGED_TENSOR.findall(text)
        return [
            {"Name": name, "Dimensions": json.loads(shape), "Datatype": kind} for name, shape, kind in found
        ]

    return [
        _layer(
            {
                "Name": name,
                "LayerType": kind,
                "Inputs": tensors(inputs),
                "Constants": tensors(constants),
                "Outputs": tensors(outputs),
                "TacticName": tactic,
                "Metadata": metadata,
            }
        )
        for name, kind, inputs, constants, outputs, tactic, metadata in _LOGGED_LAYER.findall(listing)
        if kind != "shape_call"  # works on shapes, on the host
    ]


def _layer(layer: Described) -> BuiltLayer:
    name = layer["Name"]
    weights = [
        {"Name": key, "Dimensions": [layer[key]["Count"]], "Datatype": layer[key]["Type"]}
        for key in ("Weights", "Bias")
        if key in layer
    ]
    tensors = [*layer.get("Inputs", ()), *weights, *layer.get("Constants", ()), *layer.get("Outputs", ())]
    # A region's borders do not show the precisions inside it.
    shown = [] if _REGION.fullmatch(name) else [_type_of(tensor)[0] for tensor in tensors]
    kernel = layer.get("TacticName") or ""
    return BuiltLayer(
        name,
        source_nodes(layer.get("Metadata", "")),
        next(filter(None, shown), "unknown"),
        on_dla=layer.get("LayerType") == "DLA",
        bytes_moved=_bytes_moved(tensors),
        fused_attention=bool(_ATTENTION.search(kernel) or name.startswith("_gemm_mha")),
    )


def _type_of(tensor: Described) -> tuple[str | None, int]:
    """Its precision, if it is of a type that has one, and its bytes per value."""
    text = tensor.get("Datatype") or tensor.get("Format/Datatype", "")
    return next(((name, size) for words, name, size in _TYPES if re.search(words, text, re.I)), (None, 0))


def _bytes_moved(tensors: Sequence[Described]) -> int:
    shapes = [tensor.get("Dimensions", [-1]) for tensor in tensors]
    if any(size < 0 for shape in shapes for size in shape):
        return 0
    return sum(
        {t.get("Name"): math.prod(shape) * _type_of(t)[1] for t, shape in zip(tensors, shapes)}.values()
    )


def _nodes_in_name(name: str, known: set[str]) -> tuple[str, ...]:
    """A fused layer is named as in "conv + PWN(sigmoid, mul)"."""
    if name in known:
        return (name,)
    if name.startswith("Reformatting") or _REGION.fullmatch(name):
        return ()
    return tuple(part for part in _FUSED_NAME_JOINS.split(name) if part in known)


def _region_nodes(name: str, unplaced: Sequence[str]) -> tuple[str, ...]:
    """A region is named after its first and last layers, as in "{ForeignNode[first...last]}"."""
    region = _REGION.fullmatch(name)
    ends = _FUSED_NAME_JOINS.split(region[1].replace("...", ", ")) if region else []
    places = [unplaced.index(end) for end in ends if end in unplaced]
    return tuple(unplaced[min(places) : max(places) + 1]) if places else ()
