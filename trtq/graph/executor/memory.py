"""Reusing freed memory during passes over the samples, and handing it back before a build."""

from __future__ import annotations

import ctypes
import gc
import platform
from functools import cache

import torch

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT, _LARGEST_FROM_HEAP = 256 << 20, 32 << 20


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """By default glibc returns each freed activation to the kernel, and faulting the pages in again takes
    as long as a ResNet's convolutions."""
    if glibc := _glibc():
        glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
        glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_HEAP)


def release_memory() -> None:
    """On a Jetson, TensorRT's builder needs the same RAM."""
    gc.collect()  # a graph's nodes and values refer to each other
    torch.cuda.empty_cache()
    if glibc := _glibc():
        glibc.malloc_trim(0)


def spare_on_card(device: torch.device) -> int:
    """Bytes that a graphics card can lend. A Jetson's GPU has none of its own."""
    if device.type != "cuda" or torch.cuda.get_device_properties(device).is_integrated:
        return 0
    return torch.cuda.mem_get_info(device)[0] // 8
