"""SciPy's integer program solver, kept off stdout."""

from __future__ import annotations

import ctypes
import os
from typing import Any

import scipy  # which imports each part on first use


def milp(objective: Any, **problem: Any) -> scipy.optimize.OptimizeResult:
    """HiGHS at times prints a debugging line from C, whatever its options. That would spoil --json."""
    stdout, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        return scipy.optimize.milp(objective, **problem)
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)
        os.close(nowhere)
