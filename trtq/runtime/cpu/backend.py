"""ONNX Runtime with its default options, so that a plain script times the model as we do."""

from __future__ import annotations

import json
import os
import platform
import re
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np
import onnxruntime

from trtq.runtime.backend import Built, Feeds, Lap
from trtq.runtime.cpu.kernels import built_layers
from trtq.runtime.errors import BuildError, DeviceError, InputError
from trtq.runtime.onnx_outline import read_outline
from trtq.runtime.values import ONNXRUNTIME, BuildSettings, DeviceInfo, EngineInput

_CPU_INFO = Path("/proc/cpuinfo")
_ERRORS_ONLY = 3
_KERNEL_EVENT = "_kernel_time"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class CpuBackend:
    def __init__(self) -> None:
        flags = _cpu_fact("flags")
        narrow = "avx2" in flags and "vnni" not in flags
        self.info = DeviceInfo(ONNXRUNTIME, onnxruntime.__version__, _cpu_name(), narrow_sums=narrow)

    def build(self, model: Path, settings: BuildSettings, timing_cache: Path) -> Built:
        return self.describe(model, settings)

    def describe(self, path: Path, settings: BuildSettings) -> Built:
        if settings.dla is not None or settings.plugins or settings.ranges:
            raise InputError("--dla, --plugin and --mode implicit are TensorRT's. Use --backend tensorrt.")
        with tempfile.TemporaryDirectory() as scratch:
            optimized = Path(scratch, "optimized.onnx")
            options = onnxruntime.SessionOptions()
            options.log_severity_level = _ERRORS_ONLY  # it warns that the file suits this CPU alone
            options.optimized_model_filepath = str(optimized)
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            session = _session(path, options)
            layers = built_layers(read_outline(path).nodes, read_outline(optimized).nodes)
        return Built(None, layers, [_engine_input(value, settings) for value in session.get_inputs()])

    @contextmanager
    def open(self, path: Path, settings: BuildSettings) -> Iterator[CpuRunner]:
        yield CpuRunner(path)


class CpuRunner:
    def __init__(self, path: Path, options: onnxruntime.SessionOptions | None = None) -> None:
        self._path, self._session = path, _session(path, options)
        self.spins = _threads() > 1
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, feeds: Feeds) -> dict[str, np.ndarray]:
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feeds)))
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DeviceError(
                f"ONNX Runtime cannot run {self._path.name} on these inputs: {error}"
            ) from error

    def time(self, feeds: Feeds) -> Lap:
        started = time.perf_counter()
        self.run(feeds)
        ms = (time.perf_counter() - started) * 1000
        return Lap(ms, ms)

    def profile(self, runs: Sequence[Feeds]) -> dict[str, list[float]]:
        with tempfile.TemporaryDirectory() as scratch:
            options = onnxruntime.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
            profiled = CpuRunner(self._path, options)
            for feeds in runs:
                profiled.run(feeds)
            events = json.loads(Path(profiled._session.end_profiling()).read_bytes(), strict=False)
        times = defaultdict(list)
        for event in events:
            if event["name"].endswith(_KERNEL_EVENT):
                times[event["name"][: -len(_KERNEL_EVENT)]].append(event["dur"] / 1000)
        return times


def _session(path: Path, options: onnxruntime.SessionOptions | None) -> onnxruntime.InferenceSession:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = _asked_threads()  # older versions do not read the variable themselves
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise BuildError(f"ONNX Runtime cannot load {path.name}: {error}") from error


def _engine_input(value: onnxruntime.NodeArg, settings: BuildSettings) -> EngineInput:
    element = value.type[len("tensor(") : -1]
    declared = tuple(size if isinstance(size, int) else -1 for size in value.shape)
    shape = settings.shapes[value.name][1] if value.name in settings.shapes else declared
    return EngineInput(value.name, _NUMPY_NAMES.get(element, element), shape)


def _cpu_name() -> str:
    """Timings are kept under it, so it tells how many threads were timed."""
    threads = _threads()
    return f"{_cpu_fact('model name') or platform.machine()}, {threads} thread{'s' * (threads > 1)}"


def _cpu_fact(label: str) -> str:
    found = _CPU_INFO.exists() and re.search(rf"^{label}\s*: (.+)$", _CPU_INFO.read_text(), re.MULTILINE)
    return found[1] if found else ""


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _asked_threads() or cores or 1


def _asked_threads() -> int:
    """0 leaves it to ONNX Runtime."""
    asked = os.environ.get("ORT_INTRA_OP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else 0
