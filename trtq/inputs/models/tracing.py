"""From a module to an ONNX file, through torch.export."""

from __future__ import annotations

import hashlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from typing import Any

import torch

from trtq import cache
from trtq.inputs.conform import Feeds
from trtq.inputs.models.network import FreeAxes
from trtq.runtime.errors import InputError, first_line

logger = logging.getLogger(__name__)

# The lowest that the exporter writes directly, and so the nearest to what older TensorRT reads.
OPSET = 18
OLDEST_TORCH = "2.7"


@dataclass(frozen=True)
class Traced:
    """Without `free` and `outputs`, the program's own names are kept."""

    name: str
    program: torch.export.ExportedProgram
    free: FreeAxes = field(default_factory=dict)
    outputs: Sequence[str] = ()

    def digest(self) -> str:
        weights = hashlib.sha256()
        for tensor in (*self.program.state_dict.values(), *self.program.constants.values()):
            if isinstance(tensor, torch.Tensor):
                weights.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return cache.digest(str(self.program), weights.hexdigest(), self.free, self.outputs)

    def write(self, path: Path) -> None:
        logger.info(f"Exporting {self.name}({', '.join(self.free)}) to ONNX. Later runs reuse the file.")
        try:
            with _quiet():
                exported = torch.onnx.export(
                    self.program,
                    input_names=list(self.free) or None,
                    output_names=list(self.outputs) or None,
                    dynamic_shapes=tuple(self.free.values()) or None,  # Only names the axes.
                    opset_version=OPSET,
                    dynamo=True,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            raise _not_exported(self.name, error) from error
        assert exported is not None
        exported.save(path)


class _Flat(torch.nn.Module):
    """Takes tensors in order, and returns every tensor of the module's result under a name."""

    def __init__(self, model: torch.nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.by_name = all(name in signature(model.forward).parameters for name in names)

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        result = self.model(**dict(zip(self.names, tensors))) if self.by_name else self.model(*tensors)
        return dict(_tensors_in(result, ""))


def _tensors_in(result: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        yield name or "output", result
    elif isinstance(result, Mapping):
        for key, item in result.items():
            yield from _tensors_in(item, f"{name}_{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from _tensors_in(item, f"{name or 'output'}_{index}")


def trace(name: str, module: torch.nn.Module, example: Feeds, free: FreeAxes) -> Traced:
    """`example` is one sample. The module is left as it was, in its own mode and on its own device."""
    if torch.__version__ < OLDEST_TORCH:
        raise InputError(
            f"Exporting {name} needs PyTorch {OLDEST_TORCH} or later. Upgrade it, or give an ONNX file."
        )
    weight = next((tensor for tensor in module.parameters() if tensor.is_floating_point()), torch.zeros(()))
    tensors = [
        torch.tensor(value, device=weight.device, dtype=weight.dtype if value.dtype.kind == "f" else None)
        for value in example.values()
    ]
    flat = _Flat(module, list(example))
    with _evaluating(module), torch.no_grad(), _quiet():
        try:
            outputs = list(flat.eval()(*tensors))
        except Exception as error:  # The user's own code.
            given = ", ".join(f"{key!r} {list(value.shape)} {value.dtype}" for key, value in example.items())
            raise InputError(
                f"{name} fails on a sample of {given}: {first_line(error)}. "
                "Check the samples' shapes and types; arrays need a batch axis first."
            ) from error
        if not outputs:
            raise InputError(f"{name} returns no tensor. Wrap it in a module that returns tensors.")
        try:
            batched = {key: {0: "batch", **axes} for key, axes in free.items()}
            pairs = [torch.cat([tensor, tensor]) for tensor in tensors]
            return Traced(name, _program(flat, pairs, batched), batched, outputs)
        except Exception as error:  # torch.export has no common type of error.
            reason = first_line(error)
        try:
            program = _program(flat, tensors, free)
        except Exception as error:
            raise _not_exported(name, error) from error
    logger.warning(f"{name} is exported for a batch of 1 only, as other sizes fail: {reason}.")
    return Traced(name, program, free, outputs)


def _program(flat: _Flat, tensors: list[torch.Tensor], free: FreeAxes) -> torch.export.ExportedProgram:
    dims = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free.values())
    return torch.export.export(flat, tuple(tensors), dynamic_shapes=(dims,), strict=False)


def _not_exported(name: str, error: BaseException) -> InputError:
    cause = error.__cause__ if isinstance(error, torch.onnx.OnnxExporterError) else None
    return InputError(
        f"PyTorch cannot export {name}: {first_line(cause or error)}. "
        "Export it yourself, for example without its post-processing, and give the ONNX file."
    )


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own workings at length, and its failures reach us as exceptions."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
