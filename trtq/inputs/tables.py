"""Rows of text, CSV, TSV and JSON Lines files, as editors and spreadsheets save them."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trtq.inputs.conform import LABEL_NAMES
from trtq.inputs.files import lines
from trtq.inputs.preprocess import Preprocess
from trtq.runtime.errors import InputError

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".ndjson")
TEXT_COLUMNS = ("text", "sentence")
FILE_COLUMNS = ("file", "path", "image", "filename", "file_name")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Row(NamedTuple):
    origin: str
    values: list[str]
    label: Any


def read_rows(path: Path, settings: Preprocess, usual: Sequence[str]) -> Iterator[Row]:
    """The wanted columns of each row that is not blank. `usual` names them where `settings` does not."""
    suffix = path.suffix.lower()
    if suffix == ".txt":
        for number, line in enumerate(lines(path), 1):
            if line.strip():
                yield Row(f"{path}, line {number}", [line.strip()], None)
        return
    rows = _delimited(path, settings, usual) if suffix in (".csv", ".tsv") else _json_lines(path)
    for origin, cells in rows:
        columns = _columns(cells, settings, usual)
        if not columns:
            raise _no_column(origin, list(cells), settings, usual)
        for column in columns:
            if not isinstance(cells[column], str) or not cells[column].strip():
                raise InputError(f"{origin} has no text under {column!r}. Fill it in or remove the row.")
        yield Row(origin, [cells[column].strip() for column in columns], _label(origin, cells, settings))


def _key(name: str) -> str:
    return name.strip().casefold()


def _columns(names: Collection[str], settings: Preprocess, usual: Sequence[str]) -> list[str]:
    if not settings.columns:
        return [name for name in usual if name in names][:1]
    wanted = [_key(name) for name in settings.columns]
    return wanted if all(name in names for name in wanted) else []


def _no_column(origin: str, found: list[str], settings: Preprocess, usual: Sequence[str]) -> InputError:
    wanted = " and ".join(map(repr, settings.columns)) if settings.columns else " or ".join(map(repr, usual))
    return InputError(
        f"{origin} has no column {wanted}; it has {[name[:40] for name in found[:12]]}. "
        "Name the column in a header row, or choose it with --column."
    )


def _label(origin: str, cells: dict[str, Any], settings: Preprocess) -> Any:
    names = [_key(settings.label_column)] if settings.label_column else LABEL_NAMES
    column = next((name for name in names if name in cells), None)
    if column is None and settings.label_column:
        raise InputError(f"{origin} has no column {settings.label_column!r}. Correct --label-column.")
    label = cells[column] if column else None
    if isinstance(label, str):
        return label.strip() or None
    return label if isinstance(label, int | float) else None


def _json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(lines(path), 1):
        if not line.strip():
            continue
        origin = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(
                f'{origin} is not a JSON object. Write one on each line, such as {{"text": "..."}}.'
            )
        yield origin, {_key(name): value for name, value in row.items()}


def _split(source: Any, delimiter: str) -> Iterator[list[str]]:
    if delimiter != "\t":
        return csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    # Most TSV files have no quoting, so a lone quote is text. A spreadsheet quotes the whole cell.
    return (
        [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]
        for cells in (line.rstrip("\n").split("\t") for line in source)
    )


def _header(path: Path, settings: Preprocess, usual: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that, split by some delimiter, names the wanted columns."""
    delimiters = "\t" + _DELIMITERS if path.suffix.lower() == ".tsv" else _DELIMITERS
    first: list[str] = []
    for number, line in enumerate(islice(lines(path), _TITLE_ROWS), 1):
        for delimiter in sorted(delimiters, key=lambda mark: mark not in line):
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [_key(cell) for cell in cells]
            if _columns(names, settings, usual):
                return number, delimiter, names
            first = first or [cell for cell in cells if cell.strip()]
    raise _no_column(str(path), first, settings, usual)


def _delimited(
    path: Path, settings: Preprocess, usual: Sequence[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    number, delimiter, names = _header(path, settings, usual)
    for column in _columns(names, settings, usual):
        if names.count(column) > 1:
            raise InputError(f"{path} has two columns named {column!r}. Rename one.")
    width = max(index for index, name in enumerate(names, 1) if name)

    def counted() -> Iterator[str]:
        nonlocal number
        for line in islice(lines(path), number, None):
            number += 1
            yield line

    try:
        for cells in _split(counted(), delimiter):
            if not any(cell.strip() for cell in cells) or [_key(cell) for cell in cells] == names:
                continue
            if len(cells) < width or any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"{path}, line {number} has {len(cells)} cells, and the header has {len(names)}. "
                    f"Keep one sample on each row, with a cell for each column and no stray {delimiter!r}."
                )
            yield f"{path}, line {number}", dict(zip(names, cells))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: {error}. Close each quoted cell, and double the quotes inside it."
        ) from error
