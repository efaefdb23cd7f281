"""Telling an attention mask from activations that really are very negative."""

MASK_CEILING = -5000.0  # nothing above this is a mask
BEYOND_ACTIVATIONS = 1e8

_USUAL_FILLS = (32752.0, 65504.0, 131008.0, *(k * 10.0**n for n in range(4, 9) for k in (1, 2, 3, 5)))
_GAP = 8


def is_mask(least: float, most: float, other_peak: float) -> bool:
    """Whether negative values with magnitudes from `least` to `most` are a mask.

    A mask lies far from the tensor's other values, and is a round number plus at most a score.
    """
    if least < _GAP * other_peak:
        return False
    if least >= BEYOND_ACTIVATIONS:
        return True
    spread = 4 * other_peak
    return any(
        max(most - fill, fill - least) <= min(spread + 0.005 * fill, 0.1 * fill) for fill in _USUAL_FILLS
    )
