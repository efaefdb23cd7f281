from __future__ import annotations

from typing import Any

import click

import trtq
from trtq.cli.shared import json_option, show, working
from trtq.runtime.errors import MISSED
from trtq.runtime.validation.options import OPTIONS
from trtq.runtime.values import BACKENDS


@click.command(
    params=[
        click.Option([option.flag], type=option.kind, metavar=option.metavar, help=option.help)
        for option in OPTIONS
    ],
    short_help="Check an engine's latency and outputs on a device.",
)
@click.argument("path")
@click.option("--inputs", metavar="NPZ", help="Samples to run: one array per input, samples along axis 0.")
@click.option("--references", metavar="NPZ", help="The right outputs for --inputs: one array per output.")
@click.option("--plugin", metavar="LIB.SO", multiple=True, help="A plugin library, as a path on the device.")
@click.option("--backend", type=click.Choice(BACKENDS), help="What built an engine file, if not the default.")
@click.option("--device", metavar="ssh://USER@BOARD", help="Run on this board.")
@json_option
def validate(path: str, as_json: bool, **options: Any) -> None:
    """Time PATH, a result folder or any engine file, and check it against its budget and its references."""
    from trtq.report.validate import render

    with working():
        report = trtq.validate(path, **options)
    show(report, as_json, render)
    if report["met"] is False:
        raise SystemExit(MISSED)
