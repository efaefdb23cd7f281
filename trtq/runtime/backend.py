"""What the worker needs of a runtime."""

from __future__ import annotations

from pathlib import Path
from typing import ContextManager, Mapping, NamedTuple, Protocol, Sequence

import numpy as np

from trtq.runtime.values import BuildSettings, BuiltLayer, DeviceInfo, EngineInput

Feeds = Mapping[str, np.ndarray]


class Lap(NamedTuple):
    """The time of one run."""

    total_ms: float
    compute_ms: float


class Built(NamedTuple):
    plan: bytes | None  # None where the ONNX file itself is what runs
    layers: Sequence[BuiltLayer]
    inputs: Sequence[EngineInput]


class Runner(Protocol):
    spins: bool  # whether its threads keep cores busy for a while after a run

    def run(self, feeds: Feeds) -> dict[str, np.ndarray]:
        """The outputs, which later runs leave alone."""

    def time(self, feeds: Feeds) -> Lap: ...

    def profile(self, runs: Sequence[Feeds]) -> dict[str, list[float]]:
        """Each layer's milliseconds in each of the runs."""


class Backend(Protocol):
    info: DeviceInfo

    def build(self, model: Path, settings: BuildSettings, timing_cache: Path) -> Built: ...

    def describe(self, path: Path, settings: BuildSettings) -> Built:
        """The layers and inputs of an engine that is already built."""

    def open(self, path: Path, settings: BuildSettings) -> ContextManager[Runner]: ...
