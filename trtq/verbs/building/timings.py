"""The search's timings, kept so that a run that was stopped, or a second budget, does not repeat them."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping

from trtq import cache
from trtq.runtime.errors import BuildError
from trtq.runtime.values import Timing, Value

log = logging.getLogger(__name__)

FORMAT = 2
SAME_SPEED = 1.15  # the float engine's median may differ by this factor before kept timings are dropped
_UNCHANGED = 1.03  # and by this one before they are corrected, so that a resumed search takes the same path


@dataclass(frozen=True)
class Record(Value):
    timing: Timing
    error: float  # simulated, with plain ranges
    float_ms: float  # the float engine's median, as the run that took this timing began

    @staticmethod
    def _revived(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"timing": Timing.from_dict(stored["timing"])}


class Timings:
    """One series of timings: those of one model on one device, taken while it ran at about one speed."""

    def __init__(self, key: str, baseline: Timing) -> None:
        self.baseline, self._float_ms = baseline, baseline.latency_ms["p50"]
        self._head = _path(key)
        first = _read(self._head)
        if first is None or not _within(first["latency_ms"]["p50"] / self._float_ms, SAME_SPEED):
            if first:
                log.info("The device's speed has changed since the last run, so every plan is timed anew.")
            first = _write(self._head, baseline.to_dict())
        self._series = cache.digest(key, first["samples_ms"])
        self._failures = _path(self._series, "failures")

    def of(self, key: Any, measure: Callable[[], tuple[Timing, float]]) -> Record:
        path, failures = _path(self._series, key), _read(self._failures) or {}
        if path.name in failures:
            raise BuildError(failures[path.name])
        try:
            return Record.from_dict(_read(path) or _write(path, Record(*measure(), self._float_ms).to_dict()))
        except BuildError as error:
            _write(self._failures, {**failures, path.name: str(error)})
            raise

    def slowdown(self, record: Record) -> float:
        """How many times slower the device is now than when a record was taken."""
        change = self._float_ms / record.float_ms
        return 1.0 if _within(change, _UNCHANGED) else change

    def forget(self) -> None:
        """After a miss: a busy device may have caused it, and it must not bind later runs."""
        self._head.unlink(missing_ok=True)

    def forget_failures(self) -> None:
        """Once a run has ended: a build may have failed only for lack of memory."""
        self._failures.unlink(missing_ok=True)


def _within(ratio: float, factor: float) -> bool:
    return 1 / factor <= ratio <= factor


def _path(*key: Any) -> Path:
    return cache.folder("timings") / f"{cache.digest(FORMAT, key)}.json"


def _read(path: Path) -> dict[str, Any] | None:
    return json.loads(path.read_bytes()) if path.exists() else None


def _write(path: Path, stored: dict[str, Any]) -> dict[str, Any]:
    with cache.atomic(path) as draft:
        draft.write_text(json.dumps(stored))
    return stored
