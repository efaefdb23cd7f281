from __future__ import annotations

from typing import Any

import click

import trtq
from trtq.cli.fit_options import detector_option, effort_option, fit_options, keep_option, target_option
from trtq.cli.input_options import input_options
from trtq.cli.shared import given, json_option, show, working
from trtq.runtime.errors import MISSED


@click.command(short_help="Write a quantized ONNX file, with no GPU needed.")
@click.option("-o", "--output", metavar="OUT.onnx", required=True, help="The file to write.")
@click.option("--precision", type=click.Choice(["int8", "fp16"]), help="[default: int8]")
@click.option(
    "--float",
    "float_type",
    type=click.Choice(["fp16", "fp32"]),
    help="The type of all else.  [default: fp16]",
)
@effort_option
@click.option("--all-layers", is_flag=True, help="Quantize every weighted layer, with no error limit.")
@target_option
@click.option("--plan", metavar="FILE", help="Take the precisions from this plan.json.")
@click.option(
    "--max-error", type=float, metavar="E", help="Limit on each output's relative error.  [default: 0.2]"
)
@keep_option
@detector_option
@input_options
@fit_options
@json_option
def quantize(model: str | None, as_json: bool, **options: Any) -> None:
    """Quantize MODEL for TensorRT. Layers stay float where INT8 would slow them or break the error limit.

    Up to TensorRT 10 the file's types stay FP32, and FP16 comes from the builder flags that are printed.
    Exits with 3 if the limit is missed; the file is then written as OUT.closest.onnx.
    """
    from trtq.report.quantize import render

    with working():
        report = trtq.quantize(model, **given(options))
    show(report, as_json, render)
    if not report["within_limit"]:
        raise SystemExit(MISSED)
