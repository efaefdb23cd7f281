"""Models that are Python objects, or saved by torch.export."""

from __future__ import annotations

import hashlib
import zipfile
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import onnx
import torch

from trtq.inputs.conform import LABEL_NAMES
from trtq.inputs.files import content_digest
from trtq.inputs.model import Model
from trtq.inputs.models.network import Network, cached_export
from trtq.inputs.models.tracing import Traced
from trtq.inputs.slots import Slot
from trtq.runtime.errors import InputError, first_line


def from_object(model: Any) -> Model | Network:
    name = type(model).__name__
    if isinstance(model, onnx.ModelProto):
        content = model.SerializeToString()
        return cached_export(hashlib.sha256(content).hexdigest(), lambda path: path.write_bytes(content))
    if isinstance(model, torch.export.ExportedProgram):
        traced = Traced(name, model)
        return cached_export(traced.digest(), traced.write)
    if isinstance(model, torch.jit.ScriptModule) or not isinstance(model, torch.nn.Module):
        raise InputError(
            f"The model is a {name}. Give a path, hf:NAME, timm:NAME, a torch.nn.Module that is not "
            "TorchScript, or an ExportedProgram."
        )
    slots = [
        Slot(argument.name, optional=argument.default is not Parameter.empty)
        for argument in signature(model.forward).parameters.values()
        if argument.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        # Given labels, a transformers model would compute its loss too.
        and (argument.default is Parameter.empty or argument.name not in LABEL_NAMES)
    ]
    return Network(name, slots or [Slot("input")], lambda: model)


def from_archive(path: Path) -> Model:
    """Runs whatever code the file holds."""

    def write(target: Path) -> None:
        remedy = "Save it again with torch.export.save and this version of PyTorch."
        if not zipfile.is_zipfile(path):
            raise InputError(f"{path} is cut short or is no .pt2 archive. {remedy}")
        try:
            program = torch.export.load(path)
        except Exception as error:  # Unpickling raises whatever the file makes it raise.
            raise InputError(f"Cannot load {path}: {first_line(error)}. {remedy}") from error
        Traced(str(path), program).write(target)

    return cached_export(content_digest([path]), write)
