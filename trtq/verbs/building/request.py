"""The options of one build, checked before any work."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

from trtq.graph.targets import MODES, Target
from trtq.recipe.settings import EFFORTS, check_choice
from trtq.runtime.errors import InputError
from trtq.runtime.percentiles import least_runs
from trtq.runtime.validation.options import MAX_ERROR
from trtq.runtime.values import BACKENDS, DeviceInfo, TimingSettings

CHOICES = {
    "effort": EFFORTS,
    "search": ("profile", "greedy"),
    "sensitivity": ("output", "mse", "cosine", "rmse", "mae"),
    "mode": MODES,
    "backend": BACKENDS,
}
POSITIVE = ("target_ms", "speedup", "max_error", "percentile", "batch", "rate", "max_builds", "workspace")


@dataclass(frozen=True)
class Request:
    """Each field is the option of `trtq build` with that name."""

    target_ms: float | None = None
    speedup: float | None = None
    plan: str | Path | None = None
    max_error: float | None = None
    metric: str | Callable[..., float] | None = None
    max_drop: float | None = None
    detector: str | None = None
    percentile: float = 95
    batch: int | None = None
    at: Sequence[str] = ()
    rate: float | None = None
    no_copies: bool = False
    effort: str = "full"
    search: str = "profile"
    sensitivity: str | None = None
    max_builds: int | None = None
    keep: Sequence[str] = ()
    backend: str | None = None
    arch: str | None = None
    mode: str | None = None
    dla: int | None = None
    workspace: int | None = None  # MiB
    plugin: Sequence[str | Path] = ()

    def __post_init__(self) -> None:
        for name in ("at", "keep", "plugin"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, (str, Path)) else tuple(given))
        for name in POSITIVE:
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{flag(name)} is {value:g}. Give a number above 0.")
        least_runs(self.percentile)
        for name, choices in CHOICES.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), choices)
        if problem := next((text for wrong, text in self._rules() if wrong), None):
            raise InputError(problem)

    def _rules(self) -> list[tuple[Any, str]]:
        limited = self.max_error is not None or self.metric is not None
        return [
            (
                not (self.has_budget or self.plan or limited),
                "Say what to aim for: --target-ms, --speedup, --plan, or --max-error alone for the "
                "fastest plan within that error.",
            ),
            (self.target_ms and self.speedup, "Give --target-ms or --speedup, not both."),
            (
                (self.metric is None) != (self.max_drop is None),
                "--metric and --max-drop go together, as in --metric top1 --max-drop 0.01.",
            ),
            (not 0 <= (self.max_drop or 0) < math.inf, "--max-drop must be a number, 0 or more."),
            (self.max_builds == 1, "--max-builds must be 2 or more: one for float and one for all-INT8."),
            (
                self.plan and self.keep,
                "--keep guides a search, and --plan makes none. Edit the plan instead.",
            ),
            (
                self.arch and (not self.plan or self.has_budget or self.metric),
                "--arch builds without running anything, so it needs --plan and takes no budget or metric.",
            ),
        ]

    @property
    def has_budget(self) -> bool:
        return bool(self.target_ms or self.speedup)

    def target(self, info: DeviceInfo) -> Target:
        # A DLA takes INT8 only through a calibrator, on the versions that have one.
        dla = self.dla is not None
        return Target.of(info, self.mode or ("implicit" if dla and info.calibrator else "qdq"), dla)

    @property
    def error_limit(self) -> float | None:
        """A metric takes the place of the default limit."""
        return self.max_error or (None if self.metric else MAX_ERROR)

    @property
    def measure(self) -> str:
        """What ranks layers by sensitivity."""
        return self.sensitivity or ("mse" if self.search == "greedy" else "output")

    @property
    def timing(self) -> TimingSettings:
        return TimingSettings(self.percentile, self.rate, copies=not self.no_copies, profile=True)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
