from __future__ import annotations

import click

import trtq
from trtq.cli.shared import json_option, show, working
from trtq.runtime.values import BACKENDS


@click.command()
@click.option("--device", metavar="ssh://USER@BOARD", help="Examine this board.")
@click.option("--backend", type=click.Choice(BACKENDS), help="Examine this backend, not the default.")
@json_option
def doctor(device: str | None, backend: str | None, as_json: bool) -> None:
    """Check that a machine can build and time engines, and name the fix for what it lacks."""
    from trtq.report.doctor import render

    with working():
        report = trtq.doctor(device=device, backend=backend)
    show(report, as_json, render)
    if not report["ready"]:
        raise SystemExit(trtq.DeviceError.exit_code)
