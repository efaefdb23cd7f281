from __future__ import annotations

from typing import Any

import click

import trtq
from trtq.cli.fit_options import target_option
from trtq.cli.input_options import calibration_options
from trtq.cli.shared import given, json_option, show, working


@click.command(short_help="Describe a model or a result folder.")
@target_option
@click.option("--cache", metavar="FILE", help="With --calib: compare this calibration cache with ours.")
@calibration_options
@json_option
def inspect(model: str | None, as_json: bool, **options: Any) -> None:
    """List the layers of MODEL, or of a result folder. With --calib, also the tensors at risk in FP16."""
    from trtq.report.inspect import render

    with working():
        report = trtq.inspect(model, **given(options))
    show(report, as_json, render)
