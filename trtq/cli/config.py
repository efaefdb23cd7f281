"""The options' defaults from trtq.toml."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Callable

import click
from click.core import ParameterSource

import trtq
from trtq.cli.shared import working

CONFIG = "trtq.toml"
# Within each set, a choice on the command line replaces the file's other ones.
_ALTERNATIVES = ({"target_ms", "speedup", "plan"}, {"preset", "nvinfer"})


class Listed(click.ParamType):
    """Several values in one word, such as 0.5,0.5,0.5 or 480x640. The file may give them as a list."""

    def __init__(self, name: str, kind: Callable[[str], Any], separators: str = ",") -> None:
        self.name, self._kind, self._separators = name, kind, separators

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        parts = re.split(f"[{self._separators}]", value) if isinstance(value, str) else value
        try:
            return tuple(self._kind(str(part).strip()) for part in parts)
        except ValueError:
            self.fail(f"{value!r} is not of the form {self.name}.", param, ctx)


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """A key in the file is an option's long name, as in `target_ms`."""
    return {
        flag.lstrip("-").replace("-", "_"): param
        for param in command.params
        for flag in (*param.opts, *param.secondary_opts)
        if (flag.startswith("--") or isinstance(param, click.Argument)) and param.expose_value
    }


def _as_typed(key: str, param: click.Parameter, value: Any) -> Any:
    """A value from the file as it would be typed, so that click checks both alike."""
    if isinstance(param, click.Option) and param.is_flag:
        chosen = click.BOOL.convert(str(value), param, None)
        negative = f"--{key.replace('_', '-')}" in param.secondary_opts or param.flag_value is False
        return chosen != negative
    if isinstance(value, dict):
        value = [
            f"{name}={'x'.join(map(str, size)) if isinstance(size, list) else size}"
            for name, size in value.items()
        ]
    if isinstance(value, list) and not (param.multiple or isinstance(param.type, Listed)):
        raise click.BadParameter("give one value, not a list.")
    words = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    return words if param.multiple else ",".join(words)


def _read_defaults(ctx: click.Context, _: click.Parameter, given: str | None) -> None:
    path = Path(given or CONFIG)
    if ctx.resilient_parsing or not (given or path.exists()):
        return
    name = str(ctx.command.name)
    commands = {**getattr(ctx.find_root().command, "commands", {}), name: ctx.command}
    options = {
        verb: _keys(command)
        for verb, command in commands.items()
        if any(param.callback is _read_defaults for param in command.params)
    }
    ctx.default_map = {}
    with working():
        for key, value in trtq.read_config(path, name, options).items():
            param = options[name][key]
            try:
                ctx.default_map[str(param.name)] = typed = _as_typed(key, param, value)
                param.type_cast_value(ctx, typed)
            except click.BadParameter as error:
                raise trtq.InputError(f"{path}: {key} cannot be used: {error.message}") from error
    click.echo(f"Defaults from {path}.", err=True)


def drop_replaced(values: dict[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source
    for names in _ALTERNATIVES:
        if any(source(name) is ParameterSource.COMMANDLINE for name in names):
            values.update({name: None for name in names if source(name) is ParameterSource.DEFAULT_MAP})


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_read_defaults,
    help=f"Defaults for these options.  [default: {CONFIG}]",
)
