"""What each runtime version takes and fuses."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from trtq.runtime.errors import InputError
from trtq.runtime.values import ONNXRUNTIME, TENSORRT, TENSORRT_RTX, DeviceInfo

MODES = ("qdq", "implicit")


@dataclass(frozen=True)
class Target:
    name: str
    backend: str
    opsets: tuple[int, int]  # the lowest and highest that an export may have
    weak_typing: bool = False
    strong_typing: bool = False
    implicit: bool = False  # INT8 through a calibrator, not Q/DQ
    dla: bool = False
    largest_weight: int = 127  # as a code

    @classmethod
    def named(cls, name: str) -> Target:
        if name == TENSORRT_RTX:
            return cls(name, TENSORRT_RTX, (19, 23), strong_typing=True)
        match = re.fullmatch(r"tensorrt-(\d+)(?:\.(\d+))?(?:\.\w+)*", name)
        version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
        if version < (8, 5):
            raise InputError(
                f"There is no target {name!r}. Use tensorrt-rtx, or tensorrt-VERSION from 8.5 on, "
                "such as tensorrt-10.3."
            )
        if version >= (11, 0):
            return cls(name, TENSORRT, (19, 23), strong_typing=True)
        highest = 16 if version == (8, 5) else 17  # 8.5 has no LayerNormalization
        return cls(name, TENSORRT, (13, highest), weak_typing=True, strong_typing=version >= (10, 0))

    @classmethod
    def of(cls, info: DeviceInfo, mode: str = "qdq", dla: bool = False) -> Target:
        if info.backend == ONNXRUNTIME:
            # Two products of 255 and 64 are the most that fit in 16 bits.
            target = cls(ONNXRUNTIME, ONNXRUNTIME, (13, 99), largest_weight=64 if info.narrow_sums else 127)
        elif info.weak_typing:
            target = replace(cls.named(f"tensorrt-{info.version}"), strong_typing=info.strong_typing)
        else:
            target = replace(
                cls.named(TENSORRT_RTX), name=f"{info.backend}-{info.version}", backend=info.backend
            )
        if mode == "implicit" and not info.calibrator:
            raise InputError(f"{info.backend} {info.version} has no calibrators. Use --mode qdq.")
        return replace(target, implicit=mode == "implicit", dla=dla)

    def strongly_typed(self) -> Target:
        """The same runtime, with the file's types taken as they stand where it can do that."""
        if not (self.weak_typing and self.strong_typing) or self.implicit or self.dla:
            return self
        return replace(self, opsets=(19, 20), weak_typing=False)

    @property
    def on_cpu(self) -> bool:
        return self.backend == ONNXRUNTIME

    @property
    def float_type(self) -> str:
        return "fp32" if self.on_cpu else "fp16"

    @property
    def fuses_arithmetic(self) -> bool:
        """Whether a per-channel Mul or Add after an activation becomes part of the same kernel."""
        return not (self.quantizes_outputs or self.dla)

    @property
    def quantizes_outputs(self) -> bool:
        """Whether an INT8 convolution writes INT8 whatever reads it."""
        return self.on_cpu or self.implicit
