"""Validation's options. One table serves click, and argparse in a .pyz, where there is no click."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

from trtq.runtime.errors import InputError
from trtq.runtime.percentiles import least_runs

MAX_ERROR = 0.2
TOLERANCE = 0.1


class Option(NamedTuple):
    name: str
    kind: Callable[[str], Any]
    metavar: str
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")


OPTIONS = (
    Option("target_ms", float, "MS", "The latency budget. Default: the result's."),
    Option("percentile", float, "P", "Where the budget must hold. Default: the result's, or 95."),
    Option("max_error", float, "E", f"Limit on each output's error. Default: the result's, or {MAX_ERROR}."),
    Option("runs", int, "N", "How many runs to time. Default: chosen from the warm-up."),
    Option("duration", float, "SECONDS", "Soak for this long, and show how the latency drifts."),
    Option("rate", float, "HZ", "Pace the runs as a camera would; 0 is unpaced. Default: the result's."),
    Option("baseline", str, "REPORT", "Fail on a regression from this JSON report or result folder."),
    Option("tolerance", float, "SHARE", f"How much worse than --baseline passes. Default: {TOLERANCE}."),
    Option("junit", str, "FILE", "Also write the checks as JUnit XML."),
)
_MAY_BE_ZERO = ("rate", "tolerance", "max_error")


def check_options(given: Mapping[str, Any]) -> None:
    """Refuse values that no run could use. An option that was left out is None."""
    for option in OPTIONS:
        value = given[option.name]
        if value is None or option.kind is str:
            continue
        if not math.isfinite(value) or value < 0 or (value == 0 and option.name not in _MAY_BE_ZERO):
            raise InputError(f"{option.flag} is {value:g}. Give a number above 0.")
    if given["percentile"] is not None:
        least_runs(given["percentile"])
    if given["runs"] is not None and given["duration"] is not None:
        raise InputError("Give --runs or --duration, not both.")
    if given["tolerance"] is not None and given["baseline"] is None:
        raise InputError("--tolerance applies to --baseline. Give that too.")
    if given["junit"] and Path(given["junit"]).is_dir():
        raise InputError(f"--junit {given['junit']} is a folder. Give a file's name.")
