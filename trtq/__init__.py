"""The most accurate TensorRT engine measured within a latency budget."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from trtq.runtime.errors import BuildError, DeviceError, InputError, TrtqError

if TYPE_CHECKING:
    from trtq.inputs.config import read_config
    from trtq.inputs.preprocess import Preprocess
    from trtq.verbs.build import build
    from trtq.verbs.calibrate import calibrate
    from trtq.verbs.doctor import doctor
    from trtq.verbs.init import init
    from trtq.verbs.inspect import inspect
    from trtq.verbs.pack import pack
    from trtq.verbs.quantize import quantize
    from trtq.verbs.validate import validate

__version__ = "0.3.0"
__all__ = [
    "BuildError",
    "DeviceError",
    "InputError",
    "Preprocess",
    "TrtqError",
    "build",
    "calibrate",
    "doctor",
    "init",
    "inspect",
    "pack",
    "quantize",
    "read_config",
    "validate",
]

_OUTSIDE_VERBS = {"Preprocess": "trtq.inputs.preprocess", "read_config": "trtq.inputs.config"}
_BUILD_EXTRA = {"jinja2", "onnx", "onnx_ir", "onnxruntime", "onnxscript", "PIL", "scipy", "tomli", "torch"}
_ON_ANY_PYTHON = {"doctor", "pack", "validate"}
_INSTALL = "Install trtq with its extra, 'trtq[build]', on Python 3.10 to 3.14."


def __getattr__(name: str) -> Any:
    # Imported on first use: `trtq --help` stays quick, and a board needs no torch.
    if name not in __all__:
        raise AttributeError(f"module 'trtq' has no attribute {name!r}")
    if sys.version_info < (3, 10) and name not in _ON_ANY_PYTHON:
        raise InputError(f"This needs a newer Python than {sys.version.split()[0]}. {_INSTALL}")
    try:
        module = importlib.import_module(_OUTSIDE_VERBS.get(name, f"trtq.verbs.{name}"))
    except ModuleNotFoundError as error:
        if error.name not in _BUILD_EXTRA:
            raise
        raise InputError(f"This needs {error.name}, which is not installed. {_INSTALL}") from error
    return getattr(module, name)
