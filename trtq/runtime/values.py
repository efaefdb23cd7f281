"""What goes into the worker and what comes out. Every value survives a trip through JSON."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Mapping, Sequence, Tuple, TypeVar

TENSORRT, TENSORRT_RTX, ONNXRUNTIME = BACKENDS = ("tensorrt", "tensorrt-rtx", "onnxruntime")
PACKED = " || "  # joins the names of layers that are written as one node

Shape = Tuple[int, ...]
Self = TypeVar("Self", bound="Value")


@dataclass(frozen=True)
class Value:
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls: type[Self], stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, **cls._revived(stored)})

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        """The fields whose type JSON does not keep."""
        return {}


@dataclass(frozen=True)
class DeviceInfo(Value):
    backend: str  # one of BACKENDS
    version: str
    name: str  # of the GPU, the board or the CPU
    can_run: bool = True  # false when building for `arch` without a GPU
    weak_typing: bool = False  # has the FP16 and INT8 builder flags and per-layer precisions
    strong_typing: bool = False
    calibrator: bool = False
    plugins: bool = False
    dla_cores: int = 0
    arch: str | None = None  # such as "sm87"
    power_mode: str | None = None
    narrow_sums: bool = False  # a CPU that adds pairs of INT8 products in 16 bits, which can overflow

    @property
    def identity(self) -> str:
        """All about the device that an engine or a timing depends on; for cache keys."""
        return " | ".join(map(str, (self.backend, self.version, self.name, self.arch, self.power_mode)))


@dataclass(frozen=True)
class BuildSettings(Value):
    backend: str
    shapes: Mapping[str, tuple[Shape, Shape, Shape]] = field(default_factory=dict)  # min, opt, max
    strongly_typed: bool = False
    fp16: bool = False  # this and the next three are for weakly typed networks
    int8: bool = False
    precisions: Mapping[str, str] = field(default_factory=dict)  # ONNX node -> fp32, fp16 or int8
    ranges: Mapping[str, float] = field(default_factory=dict)  # tensor -> amax; selects implicit mode
    dla: int | None = None  # the core
    workspace: int | None = None  # bytes
    plugins: tuple[str, ...] = ()  # shared libraries, as paths on the device
    arch: str | None = None  # build for this GPU, such as "sm89", without having it

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        shapes = {name: tuple(map(tuple, three)) for name, three in stored.get("shapes", {}).items()}
        return {"shapes": shapes, "plugins": tuple(stored.get("plugins", ()))}


@dataclass(frozen=True)
class BuiltLayer(Value):
    """One kernel or fused region of an engine."""

    name: str
    nodes: tuple[str, ...] = ()  # the ONNX nodes that it covers; none for a conversion
    precision: str = "unknown"  # else fp32, fp16, int8, ...
    on_dla: bool = False
    bytes_moved: int = 0  # read and written; 0 where the backend does not tell
    fused_attention: bool = False

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"nodes": tuple(stored["nodes"])}


@dataclass(frozen=True)
class EngineInput(Value):
    name: str
    dtype: str  # numpy's name
    shape: Shape  # the profile's optimum; -1 where there is none

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"shape": tuple(stored["shape"])}


@dataclass(frozen=True)
class Engine(Value):
    path: str  # on the device; for onnxruntime, the ONNX file
    sha256: str
    settings: BuildSettings
    seconds: float = 0.0  # that the build took
    layers: tuple[BuiltLayer, ...] = ()
    inputs: tuple[EngineInput, ...] = ()

    def precision_of(self, node: str) -> str:
        """The precision in which an ONNX node really runs, or "unknown"."""
        shown = {layer.precision for layer in self.layers if node in layer.nodes} - {"unknown"}
        # A node may be spread over a kernel and its float conversions; the kernel is the narrow one.
        return next(
            (name for name in ("int8", "fp16", "fp32") if name in shown), min(shown, default="unknown")
        )

    def on_gpu(self, nodes: Sequence[str]) -> list[str]:
        """Those of the ONNX nodes that did not go to the DLA."""
        on_dla = {node for layer in self.layers if layer.on_dla for node in layer.nodes}
        return [node for node in nodes if node not in on_dla]

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "settings": BuildSettings.from_dict(stored["settings"]),
            "layers": tuple(map(BuiltLayer.from_dict, stored["layers"])),
            "inputs": tuple(map(EngineInput.from_dict, stored["inputs"])),
        }


@dataclass(frozen=True)
class TimingSettings(Value):
    percentile: float = 95.0
    rate: float | None = None  # runs a second; None runs back to back
    copies: bool = True  # count the copies to and from the GPU
    runs: int | None = None  # None chooses from the warm-up; never fewer than the bound needs
    duration: float | None = None  # seconds, for a soak
    profile: bool = False  # also time each layer, in runs of their own
    both_ways: bool = False  # on a GPU with unpinned clocks, also fill Timing.other_way


@dataclass(frozen=True)
class LayerTime(Value):
    name: str
    nodes: tuple[str, ...]  # ONNX nodes, as in BuiltLayer
    ms: float

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"nodes": tuple(stored["nodes"])}


@dataclass(frozen=True)
class Timing(Value):
    samples_ms: tuple[float, ...]  # in the order run
    latency_ms: Mapping[str, float]  # p50, p90, p95, p99
    value_ms: float  # at the requested percentile
    bound_ms: float  # the one-sided 95% confidence bound on value_ms
    compute_ms: float  # the median without copies
    rate: float | None = None
    baseline: Timing | None = None  # timed alternately with this one
    other_way: Timing | None = None  # back to back if this one was paced, else paced
    profile: tuple[LayerTime, ...] = ()
    state: Mapping[str, Any] = field(default_factory=dict)  # "before" and "after", from read_state

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        others = {key: Timing.from_dict(stored[key]) for key in ("baseline", "other_way") if stored[key]}
        profile = tuple(map(LayerTime.from_dict, stored["profile"]))
        return {"samples_ms": tuple(stored["samples_ms"]), "profile": profile, **others}


@dataclass(frozen=True)
class Detections(Value):
    """Counts of boxes. A kept one has the reference's class and overlaps it by IoU 0.5."""

    reference: int
    kept: int
    added: int

    @property
    def passed(self) -> bool:
        return self.kept >= 0.95 * self.reference and self.added <= max(1, 0.1 * self.reference)


@dataclass(frozen=True)
class Accuracy(Value):
    error: float  # of the worst output; inf if an output is not finite
    outputs: Mapping[str, float] = field(default_factory=dict)
    top1: float | None = None  # share of a 2-D output's rows that peak where the reference's do
    detections: Detections | None = None

    def within(self, max_error: float) -> bool:
        return self.error <= max_error and (self.detections is None or self.detections.passed)

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"detections": stored["detections"] and Detections.from_dict(stored["detections"])}
