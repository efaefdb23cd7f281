"""Passes of the float model over samples, watching chosen tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import Tensor

from trtq.graph.executor.tensors import flat
from trtq.graph.model import Feeds, Graph
from trtq.graph.padding import Padding
from trtq.inputs.samples import Samples
from trtq.progress import track
from trtq_calibrators import FINE_BINS, Histogram

Watcher = Callable[[str, Tensor, Padding], None]
Pass = Callable[[Feeds, Padding], dict[str, Tensor]]

_MOST_COUNTED_WHOLE = 1 << 17
_RUNS, _WHOLE_RUNS, _THINNING = 1024, 48, 16


def watch(
    graph: Graph, samples: Samples, tensors: Collection[str], watcher: Watcher, description: str
) -> None:
    run = watching(graph, tensors, watcher)
    for batch in track(graph.batches(samples), description, graph.batch_count(samples)):
        run(*batch)


def watching(graph: Graph, tensors: Collection[str], watcher: Watcher, outputs: Collection[str] = ()) -> Pass:
    """One batch's pass. Its results include `outputs`."""

    def observe(padding: Padding, name: str, tensor: Tensor) -> None:
        if name in tensors and tensor.numel():
            watcher(name, tensor, padding)

    @torch.no_grad()
    def run(feeds: Feeds, padding: Padding) -> dict[str, Tensor]:
        return graph.executor.run(feeds, ends, observe=partial(observe, padding))

    # Asking only for the last of them lets the executor free each of the others once it is read.
    ends = [*graph.ends_of(tensors), *outputs]
    return run


def count(histogram: Histogram, tensor: Tensor, real: Tensor | None, method: str) -> None:
    """Add a tensor's values where `real` is true, binning them on its own device, for a range by `method`."""
    values = flat(tensor if real is None else _real_rows(tensor, real)).float()
    # KL reads the shape of the whole histogram, and not only its tail.
    if len(values) > _MOST_COUNTED_WHOLE and method != "kl":
        cut = len(values) - len(values) % _RUNS
        _count_runs(histogram, values[:cut].view(_RUNS, -1))
        values = values[cut:]
    if not len(values):
        return
    low, high = float(values.amin()), float(values.amax())
    if edge := Histogram.fine_range(low, high):
        histogram.add_counts(_binned(values, edge).cpu().numpy(), max(-low, high))
    else:
        histogram.add(values.cpu().numpy())


def _count_runs(histogram: Histogram, runs: Tensor) -> None:
    """Binning all values takes longer than computing them. The runs with the highest peaks decide the
    range and are counted whole; of the others, one in `_THINNING` stands for those that are like it."""
    lows, highs = runs.amin(1), runs.amax(1)
    low, high = float(lows.amin()), float(highs.amax())
    edge = Histogram.fine_range(low, high)
    if edge is None:
        histogram.add(runs.cpu().numpy())
        return
    order = torch.maximum(-lows, highs).argsort(descending=True, stable=True)
    parts = order[:_WHOLE_RUNS], order[_WHOLE_RUNS + _THINNING // 2 :: _THINNING]
    whole, thinned = (_binned(runs.index_select(0, part).ravel(), edge) for part in parts)
    histogram.add_counts((whole + _THINNING * thinned).cpu().numpy(), max(-low, high))


def _binned(values: Tensor, edge: float) -> Tensor:
    # On a CPU this takes a quarter of torch.histc's time.
    return torch.bincount((values * (FINE_BINS / edge)).to(torch.int16).abs_(), minlength=FINE_BINS)


def _real_rows(tensor: Tensor, real: Tensor) -> Tensor:
    """`real` varies along the first two axes at most."""
    if tensor.ndim < 2 or real.shape[1] == 1:
        return tensor[real.ravel()]
    return tensor.flatten(0, 1).index_select(0, real.ravel().nonzero()[:, 0])
