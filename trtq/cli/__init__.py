"""The command line. Each command calls one public verb."""

import atexit
import gc
import sys

import click

import trtq
from trtq.cli.build import build
from trtq.cli.calibrate import calibrate
from trtq.cli.doctor import doctor
from trtq.cli.init import init
from trtq.cli.inspect import inspect
from trtq.cli.pack import pack
from trtq.cli.quantize import quantize
from trtq.cli.validate import validate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(trtq.__version__, prog_name="trtq")
def main() -> None:
    """Build the most accurate TensorRT engine measured within a latency budget."""


main.add_command(build)
main.add_command(doctor)
main.add_command(init)
main.add_command(pack)
main.add_command(validate)
main.add_command(calibrate)
main.add_command(inspect)
main.add_command(quantize)


def run() -> None:
    """As a program of its own. Collecting garbage among torch's modules would take a second of each run."""
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    main(prog_name="trtq")


def _skip_last_collection() -> None:
    # Triton, which torch's CUDA build may import, would print all its objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
