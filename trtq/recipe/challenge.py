"""Whether one way to run a model is more accurate than another, by its error on each sample."""

from __future__ import annotations

import math

import numpy as np

from trtq.recipe.objective import Objective, Run

# One sample that happens to be clipped can outweigh all the rest, and gives a lead of one standard error.
CLEAR_LEAD = 1.2
# The likeliest winner first. The last two cut off outliers however large, which ruins samples too rare to be
# among those judged, so they must win by more.
RANGE_LEADS = {"mse": 0.0, "max": 0.0, "percentile": 2.5, "kl": 2.5}
# A challenger that is this many times worse, after this many samples, will not catch up.
_HOPELESS, _LEAST_SAMPLES = 1.3, 8
_ROUT = 4  # times less squared error, which wins whatever the spread
_TINY = 1e-30


def challenge(
    objective: Objective, run: Run, to_beat: np.ndarray | None, lead: float = 0
) -> np.ndarray | None:
    """Each sample's error, if `run` is ahead of `to_beat` by `lead` standard errors. Else None."""
    errors = np.zeros(0)
    for batch in objective.errors(run):
        errors = np.append(errors, batch)
        if to_beat is not None and _cannot_win(errors, to_beat, lead):
            return None
    if to_beat is None or _ROUT * errors.sum() < to_beat.sum():
        return errors
    if not math.isfinite(errors.sum()):
        return None
    gains = to_beat - errors
    standard_error = (gains.std(ddof=1) if len(gains) > 1 else abs(gains.sum())) * math.sqrt(len(gains))
    # Short of a clear lead, the typical sample must gain too.
    typical_gain = np.log((to_beat + _TINY) / (errors + _TINY)).mean()
    needed = lead if typical_gain > 0 else max(lead, CLEAR_LEAD)
    return errors if gains.sum() > needed * standard_error else None


def _cannot_win(errors: np.ndarray, to_beat: np.ndarray, lead: float) -> bool:
    """From the first samples' errors. One that must win by a margin is given up sooner."""
    behind = errors.mean() / (max(to_beat[: len(errors)].mean(), to_beat.mean()) + _TINY)
    rules = [(_LEAST_SAMPLES, 1), (_LEAST_SAMPLES // 2, _HOPELESS)] if lead else [(_LEAST_SAMPLES, _HOPELESS)]
    return errors.sum() >= to_beat.sum() or any(len(errors) >= n and behind > most for n, most in rules)
