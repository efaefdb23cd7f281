"""The output error that fitting lowers: the mean, over outputs and their groups of channels, of the
squared error relative to the signal. It is the smooth form of the limit that results are judged by."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trtq.graph.executor.tensors import along
from trtq.graph.model import Feeds, Graph
from trtq.graph.padding import Padding
from trtq.inputs.samples import Samples
from trtq.recipe import stored
from trtq.recipe.passes import Pass
from trtq.runtime.channels import ChannelErrors
from trtq_calibrators.masks import BEYOND_ACTIVATIONS

Run = Callable[[Feeds], Mapping[str, Tensor]]

_MOST_SAMPLES = 64
_LARGEST_BATCH = 8  # so that a contest can drop a loser early


class Objective:
    def __init__(self, graph: Graph, samples: Samples, exact: Pass | None = None) -> None:
        """`exact` is for a caller that has its own use for the float model's pass over the samples."""
        self._graph, self._samples = graph, samples.take(_MOST_SAMPLES)
        self.outputs = [name for name in graph.scored if name in graph.trace.floats]
        key = graph.key, self._samples.digest, graph.batch_size, graph.mask is None
        path = stored.path_of("references", "objective", *key)
        compute = partial(self._exact, exact or (lambda feeds, _: graph.executor.run(feeds, self.outputs)))
        self._references = compute() if exact else stored.cached(path, graph.executor.device, compute)
        self._gains = {name: _gain([batch[name] for batch in self._references]) for name in self.outputs}

    def weighted(self, name: str, difference: Tensor) -> Tensor:
        """Scaled so that its sum of squares, averaged over samples, is its share of the objective."""
        axis, gain = self._gains[name]
        gain = gain * math.sqrt(len(self._samples) / len(self.outputs))
        return difference * (gain if axis is None else along(gain.to(difference.device), difference, axis))

    @torch.no_grad()
    def errors(self, run: Run) -> Iterator[np.ndarray]:
        """Batch by batch, each sample's part of the objective."""
        for (feeds, padding), expected in zip(self._batches(), self._references):
            results, errors = run(feeds), np.zeros(padding.size)
            if any(results[name].shape != x.shape for name, x in expected.items()):
                results = {name: torch.zeros_like(x) for name, x in expected.items()}  # all of it is lost
            for name, x in expected.items():
                squares = self.weighted(name, torch.where(x.isnan(), 0, results[name] - x)).square()
                by_sample = squares.shape[:1] == (padding.size,)
                sums = squares.unsqueeze(-1).flatten(1).sum(1) if by_sample else squares.sum() / padding.count
                errors += sums.cpu().numpy()
            yield np.where(np.isfinite(errors), errors, math.inf)[: padding.count] / len(self._samples)

    @torch.no_grad()
    def _exact(self, run: Pass) -> list[dict[str, Tensor]]:
        batches = ((run(feeds, padding), padding) for feeds, padding in self._batches())
        return [{name: _counted(found[name], padding) for name in self.outputs} for found, padding in batches]

    def _batches(self) -> Iterator[tuple[Feeds, Padding]]:
        return self._graph.batches(self._samples, min(self._graph.batch_size, _LARGEST_BATCH))


def _counted(output: Tensor, padding: Padding) -> Tensor:
    output = padding.blank(output.float(), math.nan)
    return torch.where(output.abs() < BEYOND_ACTIVATIONS, output, math.nan)


def _gain(references: list[Tensor]) -> tuple[int | None, Tensor]:
    """One over the root of an output's energy: for the whole of it, or by channel along an axis."""
    references = [reference for reference in references if reference.numel()]
    for axis in (1, -1)[: max(references[0].ndim - 1, 0)] if references else ():
        channels = ChannelErrors()
        for reference in references:
            values = reference.nan_to_num().cpu().numpy()
            channels.add(axis, values, values**2, np.zeros_like(values), ~reference.isnan().cpu().numpy())
        if groups := channels.groups():
            gain = torch.zeros(references[0].shape[axis])
            for members, energy in groups:
                gain[members] = (energy * len(groups)) ** -0.5
            return axis, gain
    energy = sum(float(reference.double().square().nansum()) for reference in references)
    return None, torch.tensor(energy**-0.5 if energy else 1.0)
