"""An ONNX file's nodes and data files, read without the onnx package, which boards lack."""

from __future__ import annotations

import mmap
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Iterator

from trtq.runtime.errors import InputError
from trtq.runtime.wire import Message

# Field numbers in onnx.proto.
MODEL_GRAPH = 7
_GRAPH_NODE, GRAPH_INITIALIZER = 1, 5
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OP_TYPE, _NODE_ATTRIBUTE = 1, 2, 3, 4, 5
_ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH = 5, 6
TENSOR_RAW_DATA = 9
_TENSOR_EXTERNAL_DATA = 13
_ENTRY_KEY, _ENTRY_VALUE = 1, 2


@dataclass(frozen=True)
class Node:
    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Outline:
    nodes: tuple[Node, ...]  # of the main graph, in order
    data_files: tuple[str, ...]  # relative to the model's folder


def read_outline(path: Path) -> Outline:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            graph = Message(content).messages(MODEL_GRAPH)[0]
            nodes = tuple(map(_node, graph.messages(_GRAPH_NODE)))
            data_files = tuple(sorted(set(_data_files(graph))))
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    except (ValueError, IndexError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is not a whole ONNX file. Export or copy it again.") from error
    for name in map(PurePosixPath, data_files):
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{path} keeps weights in {name}, outside its folder. Export it again.")
    return Outline(nodes, data_files)


def _node(node: Message) -> Node:
    return Node(
        node.string(_NODE_NAME),
        node.string(_NODE_OP_TYPE),
        node.strings(_NODE_INPUT),
        node.strings(_NODE_OUTPUT),
    )


def _data_files(graph: Message) -> Iterator[str]:
    tensors = graph.messages(GRAPH_INITIALIZER)
    for node in graph.messages(_GRAPH_NODE):
        for attribute in node.messages(_NODE_ATTRIBUTE):
            tensors += attribute.messages(_ATTRIBUTE_TENSOR)
            for body in attribute.messages(_ATTRIBUTE_GRAPH):
                yield from _data_files(body)
    for tensor in tensors:
        for entry in tensor.messages(_TENSOR_EXTERNAL_DATA):
            if entry.string(_ENTRY_KEY) == "location":
                yield entry.string(_ENTRY_VALUE)
