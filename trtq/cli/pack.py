from __future__ import annotations

import click

import trtq
from trtq.cli.shared import json_option, show, working


@click.command(short_help="Make one file that builds and validates a result on a board.")
@click.argument("folder")
@click.option("-o", "--output", default="model.pyz", show_default=True, help="The file to write.")
@json_option
def pack(folder: str, output: str, as_json: bool) -> None:
    """Pack the result in FOLDER as one file, which builds and validates it on a board with no network."""
    from trtq.report.pack import render

    with working():
        report = trtq.pack(folder, output=output)
    show(report, as_json, render)
