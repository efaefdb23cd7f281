"""Checking an ONNX file and its external data before any work depends on them."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from trtq import cache
from trtq.inputs.files import check_readable, content_digest
from trtq.inputs.model import Model, TensorSpec
from trtq.inputs.models.weightless import parse_weightless
from trtq.runtime.errors import InputError

MAX_FILE_BYTES = 2**31
MAX_NODES = 1_000_000
MAX_NESTING = 16


def read_onnx(path: Path) -> Model:
    proto = _parse(path)
    _check_connected(path, proto.graph, set())
    data = {
        _external_file(path, tensor) for tensor in _tensors(proto) if tensor.data_location == tensor.EXTERNAL
    }
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = [value for value in proto.graph.input if value.name not in weights]
    if not inputs:
        raise InputError(f"{path} has no inputs, so there is nothing to calibrate. Export it again.")
    for value in inputs:
        kind = value.type.tensor_type
        if kind.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) or not kind.HasField(
            "shape"
        ):
            raise InputError(
                f"{path}: the input {value.name!r} is not a numeric tensor of known rank. "
                "TensorRT needs that, so export the model with tensors as its inputs."
            )
    files = [path, *sorted(data)]
    digest = content_digest(files)
    if any(file.is_symlink() for file in data):
        path = _without_links(files, digest)
    return Model(path.absolute(), digest, tuple(map(_spec, inputs)), tuple(map(_spec, proto.graph.output)))


def _without_links(files: list[Path], digest: str) -> Path:
    """A copy of the model, since ONNX's own readers refuse data behind a link."""
    model = files[0]
    folder = cache.folder("exports") / cache.digest(digest, model.name)
    if not folder.exists():
        try:
            with cache.atomic(folder) as draft:
                for file in files:
                    copy = draft / file.relative_to(model.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        except OSError as error:
            raise InputError(
                f"Cannot copy {model} to {folder.parent}: {error.strerror}. Make room or set TRTQ_CACHE."
            ) from error
    return folder / model.name


def _parse(path: Path) -> onnx.ModelProto:
    damaged = f"{path} is cut short, damaged or not an ONNX model. Copy or export it again."
    check_readable(path)
    if path.stat().st_size >= MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over 2 GB, more than one ONNX file can hold. Save it with external data."
        )
    try:
        proto, _ = parse_weightless(path)
    except DecodeError as error:
        raise InputError(damaged) from error
    # A file that ends between two fields still parses.
    if not (proto.graph.output and proto.opset_import):
        raise InputError(damaged)
    if len(proto.graph.node) > MAX_NODES:
        raise InputError(f"{path} has over {MAX_NODES:,} nodes. Export its loops without unrolling them.")
    return proto


def _bodies(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.GraphProto]:
    for attribute in attributes:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _check_connected(path: Path, graph: onnx.GraphProto, outer: set[str], depth: int = 0) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"{path} nests If and Loop bodies over {MAX_NESTING} deep. Export a flatter model.")
    known = {"", *outer, *(name for node in graph.node for name in node.output)}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    known.update(sparse.values.name for sparse in graph.sparse_initializer)
    for name in (
        *(name for node in graph.node for name in node.input),
        *(value.name for value in graph.output),
    ):
        if name not in known:
            raise InputError(
                f"{path} uses the tensor {name!r}, which nothing in it produces. Export it again."
            )
    for node in graph.node:
        for body in _bodies(node.attribute):
            _check_connected(path, body, known, depth + 1)


def _tensors(owner: onnx.ModelProto | onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor, wherever it lies: any of them may name a file."""
    if isinstance(owner, onnx.ModelProto):
        for part in (owner.graph, *owner.functions):
            yield from _tensors(part)
        return
    attributes = [attribute for node in owner.node for attribute in node.attribute]
    sparse = []
    if isinstance(owner, onnx.GraphProto):
        yield from owner.initializer
        sparse += owner.sparse_initializer
    else:
        attributes += owner.attribute_proto
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for body in _bodies(attributes):
        yield from _tensors(body)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _external_file(path: Path, tensor: onnx.TensorProto) -> Path:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location, extent = fields.get("location", ""), [fields.get(key, "0") for key in ("offset", "length")]
    if not location or "\0" in location or not all(number.isdecimal() for number in extent):
        raise InputError(f"{path} does not say where the weight {tensor.name!r} is stored. Export it again.")
    data = path.parent / location
    # In Hugging Face's cache the model is a link too, and both lead into one folder.
    beside = data.is_symlink() and data.resolve().parent == path.resolve().parent
    inside = beside or data.resolve().is_relative_to(path.parent.resolve())
    if Path(location).is_absolute() or ".." in Path(location).parts or not inside:
        raise InputError(
            f"{path} keeps the weight {tensor.name!r} in {location!r}, outside its own folder. "
            "Put the data beside the model, as a file and not a link (`cp -L`)."
        )
    if not data.exists():
        raise InputError(
            f"{path} keeps its weights in {data}, which is missing. Copy it along with the model."
        )
    check_readable(data)
    if data.stat().st_size < sum(map(int, extent)):
        raise InputError(
            f"{data} is cut short: it ends before the weight {tensor.name!r} does. Copy it again."
        )
    return data


def _spec(value: onnx.ValueInfoProto) -> TensorSpec:
    kind = value.type.tensor_type
    # Some exporters write -1 or 0 for a size that is free.
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in kind.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type or onnx.TensorProto.FLOAT)
    return TensorSpec(value.name, np.dtype(dtype), shape)
