from __future__ import annotations

import click

import trtq
from trtq.cli.config import CONFIG
from trtq.cli.shared import json_option, show, working


@click.command()
@click.argument("model")
@click.option("--calib", metavar="DATA", help="The samples to name in the file.")
@click.option("-o", "--output", default=CONFIG, show_default=True, metavar="FILE", help="The file to write.")
@json_option
def init(model: str, calib: str | None, output: str, as_json: bool) -> None:
    """Write a commented trtq.toml for MODEL: an ONNX file, hf:NAME or timm:NAME."""
    with working():
        report = trtq.init(model, calib, output=output)
    show(
        report, as_json, lambda _: f"Wrote {output}. Fill in its samples, then run: trtq build --target-ms 10"
    )
