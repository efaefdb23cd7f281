"""The options that say how layers are lowered and judged, which several commands share."""

from __future__ import annotations

from typing import Any, Callable

import click

ranges_option = click.option(
    "--ranges",
    type=click.Choice(["auto", "kl", "max", "percentile", "mse"]),
    default="auto",
    show_default=True,
    help="How activation ranges are set; auto goes by measured error.",
)
target_option = click.option(
    "--for", "target", metavar="TARGET", help="tensorrt-VERSION or tensorrt-rtx.  [default: tensorrt-10.3]"
)
effort_option = click.option(
    "--effort", type=click.Choice(["fast", "full"]), help="fast takes no gradient steps.  [default: full]"
)
keep_option = click.option(
    "--keep", multiple=True, metavar="PATTERN=fp16", help="Keep the matching layers in fp16 or fp32."
)
detector_option = click.option(
    "--detector", metavar="KEY=VALUE,...", help="The layout of a detector that is not recognised."
)

_OPTIONS = (
    ranges_option,
    click.option(
        "--unit",
        type=click.Choice(["stage", "block", "layer"]),
        default="block",
        show_default=True,
        help="What --effort full reconstructs at a time.",
    ),
    click.option(
        "--skip",
        type=click.Choice(["equalize", "shift", "feedback", "bias", "learn-scales", "learn-rounding"]),
        multiple=True,
        help="Leave out a fitting step.",
    ),
    click.option(
        "--memory",
        type=int,
        default=None,
        metavar="MB",
        help="Stored activations past this spill to disk.  [default: 96, or more on a graphics card]",
    ),
    click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same file."),
    click.option(
        "--fp16-low",
        type=float,
        default=4.0,
        show_default=True,
        help="Headroom: a factor on FP16's least normal number.",
    ),
    click.option(
        "--fp16-high",
        type=float,
        default=0.25,
        show_default=True,
        help="Headroom: a factor on FP16's largest number.",
    ),
)


def fit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
