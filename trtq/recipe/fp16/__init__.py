"""Scaling a model's tensors by powers of two, so that FP16 holds them."""

from trtq.recipe.fp16.bounds import Fp16Settings
from trtq.recipe.fp16.ranges import measure_ranges
from trtq.recipe.fp16.scaling import Fp16Scaling, Risk, scale_from_ranges

__all__ = ["Fp16Scaling", "Fp16Settings", "Risk", "measure_ranges", "scale_from_ranges"]
