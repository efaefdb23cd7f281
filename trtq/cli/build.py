from __future__ import annotations

from typing import Any

import click

import trtq
from trtq.cli.fit_options import detector_option, effort_option, fit_options, keep_option
from trtq.cli.input_options import input_options
from trtq.cli.shared import given, json_option, show, working
from trtq.runtime.errors import MISSED
from trtq.runtime.values import BACKENDS


@click.command(short_help="Build the most accurate engine measured within a latency budget.")
@click.option("--target-ms", type=float, metavar="MS", help="The latency budget.")
@click.option("--speedup", type=float, metavar="X", help="The budget, as a speed-up over the float engine.")
@click.option("--plan", metavar="FILE", help="Build this plan.json instead of searching.")
@click.option("-o", "--output", metavar="DIR", help="The result's folder.  [default: trtq-out]")
@click.option(
    "--max-error",
    type=float,
    metavar="E",
    help="Limit on each output's relative error. Alone: the fastest plan within it.  [default: 0.2]",
)
@click.option("--metric", metavar="top1|FILE.py:FUNCTION", help="Judge by this score instead of the error.")
@click.option("--max-drop", type=float, metavar="D", help="How far --metric may fall below FP32's.")
@detector_option
@click.option("--percentile", type=float, metavar="P", help="Where the budget holds.  [default: 95]")
@click.option(
    "--batch", type=int, metavar="N", help="Build for 1 to N, and hold the budget at N.  [default: 1]"
)
@click.option(
    "--at",
    multiple=True,
    metavar="NAME=SIZE",
    help="Hold the budget at this shape.  [default: the commonest]",
)
@click.option("--rate", type=float, metavar="HZ", help="Pace the timed runs as a camera would.")
@click.option("--no-copies", is_flag=True, help="Leave copies to and from the GPU out of the latency.")
@effort_option
@click.option("--search", type=click.Choice(["profile", "greedy"]), help="[default: profile]")
@click.option(
    "--sensitivity",
    type=click.Choice(["output", "mse", "cosine", "rmse", "mae"]),
    help="What ranks the layers.  [default: output; mse for greedy]",
)
@click.option(
    "--max-builds", type=int, metavar="N", help="Builds in the search.  [default: 8; no limit for greedy]"
)
@keep_option
@click.option("--backend", type=click.Choice(BACKENDS), help="[default: what the device calls for]")
@click.option("--device", multiple=True, metavar="ssh://USER@BOARD", help="Build and time there. Repeatable.")
@click.option("--arch", metavar="sm89", help="With --plan: build for this GPU without having it. Not timed.")
@click.option(
    "--mode",
    type=click.Choice(["qdq", "implicit"]),
    help="Q/DQ nodes, or a calibrator with per-layer flags.  [default: qdq; implicit with --dla]",
)
@click.option("--dla", type=int, metavar="CORE", help="Build for this DLA core, falling back to the GPU.")
@click.option("--workspace", type=int, metavar="MIB", help="Limit on TensorRT's scratch memory.")
@click.option("--plugin", multiple=True, metavar="LIB.SO", help="A plugin library, as a path on the device.")
@input_options
@fit_options
@json_option
def build(model: str | None, as_json: bool, **options: Any) -> None:
    """Find the most accurate mix of precisions for MODEL that is measured within the budget, and build it.

    Exits with 3 if the budget or the error limit is missed; the closest result is then in DIR/closest.
    """
    from trtq.report.build import render

    with working():
        report = trtq.build(model, **given(options))
    show(report, as_json, render)
    if report["met"] is False:
        raise SystemExit(MISSED)
