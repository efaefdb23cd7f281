"""How recipes are fitted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtq.recipe.fp16 import Fp16Settings
from trtq.runtime.errors import InputError
from trtq_calibrators import METHODS

EFFORTS = ("fast", "full")
UNITS = ("stage", "block", "layer")
STEPS = ("equalize", "shift", "feedback", "bias", "learn-scales", "learn-rounding")


@dataclass(frozen=True)
class FitSettings:
    ranges: str = "auto"
    unit: str = "block"
    skip: Sequence[str] = ()  # of STEPS
    memory: int | None = None  # MB of stored activations, past which they spill to disk
    seed: int = 0
    fp16_low: float = Fp16Settings.low_headroom
    fp16_high: float = Fp16Settings.high_headroom

    def __post_init__(self) -> None:
        skipped = {self.skip} if isinstance(self.skip, str) else set(self.skip)
        object.__setattr__(self, "skip", tuple(sorted(skipped)))
        check_choice("ranges", self.ranges, ("auto", *METHODS))
        check_choice("unit", self.unit, UNITS)
        for step in self.skip:
            check_choice("skip", step, STEPS)
        if self.memory is not None and self.memory < 0:
            raise InputError(f"--memory is {self.memory}. Give a number of megabytes, 0 or more.")
        _ = self.fp16

    @property
    def fp16(self) -> Fp16Settings:
        return Fp16Settings(self.fp16_low, self.fp16_high)


def check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"--{option} cannot be {value!r}. Use one of {', '.join(choices)}.")
