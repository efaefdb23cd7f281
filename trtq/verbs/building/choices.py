"""Which layers a search may lower, and the plan that each of its choices stands for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Mapping, Sequence

from trtq.graph.blocks import layer_groups
from trtq.graph.eligibility import why_float
from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.runtime.errors import InputError
from trtq.search.problem import Choice, Problem


@dataclass(frozen=True)
class Choices:
    graph: Graph
    kept: Mapping[str, str]  # by --keep, with the precision asked for
    barred: Mapping[str, str]  # where the target has no INT8 or it would not pay, with the reason

    @classmethod
    def of(cls, graph: Graph, target: Target, keep: Sequence[str]) -> Choices:
        reasons = {layer.name: why_float(graph, layer, target) for layer in graph.layers}
        return cls(graph, kept_layers(graph, keep), {name: why for name, why in reasons.items() if why})

    def plan(self, int8: Choice, rest: str) -> Plan:
        # Keeping a layer in FP16 means float: it follows the rest to FP32 where FP16 is absent or wrong.
        plan = Plan.of(self.graph, rest, int8)
        fp32 = {name: precision for name, precision in self.kept.items() if precision == "fp32"}
        return replace(plan, layers={**plan.layers, **fp32})

    def problem(self) -> Problem:
        held = {*self.kept, *self.barred}
        groups = (tuple(name for name in group if name not in held) for group in layer_groups(self.graph))
        return Problem(tuple(self.graph.layers), tuple(filter(None, groups)), _feeds(self.graph))

    def why_float(self, layer: str) -> str | None:
        return "kept by --keep" if layer in self.kept else self.barred.get(layer)


def kept_layers(graph: Graph, keep: str | Sequence[str]) -> dict[str, str]:
    names, kept = [layer.name for layer in graph.layers], {}
    for rule in [keep] if isinstance(keep, str) else keep:
        pattern, _, precision = rule.rpartition("=")
        if not pattern or precision not in ("fp16", "fp32"):
            raise InputError(f"Cannot read --keep {rule!r}. Write PATTERN=fp16 or PATTERN=fp32.")
        matched = [name for name in names if name == pattern or fnmatchcase(name, pattern)]
        if not matched:
            raise InputError(
                f"--keep {pattern!r} matches no layer. A pattern covers a whole name, with * for any text. "
                f"`trtq inspect` lists the names, such as {', '.join(map(repr, names[-2:]))}."
            )
        kept.update(dict.fromkeys(matched, precision))
    return kept


def _feeds(graph: Graph) -> tuple[tuple[str, str], ...]:
    """Each layer with the latest layer that its input comes from: where a conversion would stand."""
    names = [layer.name for layer in graph.layers]
    place = {name: index for index, name in enumerate(names)}
    latest: dict[object, int] = {}
    pairs = []
    for node in graph.model.graph:
        source = max((latest.get(value, -1) for value in node.inputs), default=-1)
        if node.name in place:
            pairs += [(names[source], node.name)] if source >= 0 else []
            source = place[node.name]
        latest.update(dict.fromkeys(node.outputs, source))
    return tuple(pairs)
