"""What every command has in common: --json, progress on stderr, and exit codes."""

from __future__ import annotations

import json
import logging
from contextlib import contextmanager
from typing import Any, Callable, Iterator

import click

import trtq

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report alone, as JSON.")


class _ConsoleHandler(logging.Handler):
    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        self._write(prefix + record.getMessage())


@contextmanager
def working() -> Iterator[None]:
    """Show progress and log lines on stderr, and turn our errors into a message and an exit code."""
    from rich.console import Console

    from trtq.progress import showing

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    logger, handler = logging.getLogger("trtq"), _ConsoleHandler(console.print)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with showing(console):
            yield
    except trtq.TrtqError as error:
        click.ClickException(str(error)).show()
        raise SystemExit(error.exit_code) from error
    finally:
        logger.removeHandler(handler)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Without those that were left out, so that the verb's own defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def show(report: dict[str, Any], as_json: bool, render: Callable[[dict[str, Any]], Any]) -> None:
    """Print a verb's report on stdout. `render` turns it into text, or into something that rich can print."""
    shown = json.dumps(report, indent=2) if as_json else render(report)
    if isinstance(shown, str):
        # rich would break its lines, and a path or a command in them could not be copied.
        click.echo(shown)
        return
    from rich.console import Console

    # Names come from the user's model, so nothing is read as markup.
    Console(markup=False, emoji=False, highlight=False).print(shown)
