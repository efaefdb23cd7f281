"""The entry point of a packed model: unpack it, build its engine here, and validate that."""

from __future__ import annotations

import argparse
import filecmp
import json
import shutil
import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtq.runtime import result
from trtq.runtime.errors import MISSED, DeviceError, InputError, TrtqError
from trtq.runtime.validation.options import OPTIONS, check_options
from trtq.runtime.values import ONNXRUNTIME, TENSORRT, TENSORRT_RTX

_ARCHIVE = Path(__file__).absolute().parent.parent


def main() -> int:
    options = vars(_parser().parse_args())
    folder, backend, as_json = Path(options.pop("output")), options.pop("backend"), options.pop("json")
    try:
        # Here, so that a Python without numpy gets a message.
        from trtq.report.validate import render

        report = _install_and_validate(folder, backend, options)
    except ModuleNotFoundError as error:
        print(f"Error: {sys.executable} has no {error.name}. Install it, or use another.", file=sys.stderr)
        return DeviceError.exit_code
    except KeyboardInterrupt:
        print("Aborted!", file=sys.stderr)
        return TrtqError.exit_code
    except (TrtqError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return getattr(error, "exit_code", DeviceError.exit_code)
    print(json.dumps(report, indent=2) if as_json else f"{render(report)}\nThe result is in {folder}.")
    return MISSED if report["met"] is False else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Build this model's engine here, and validate it.")
    folder = f"{_ARCHIVE.stem}-result"
    parser.add_argument("-o", "--output", default=folder, metavar="DIR", help="Default: %(default)s.")
    for option in OPTIONS:
        parser.add_argument(option.flag, type=option.kind, metavar=option.metavar, help=option.help)
    parser.add_argument("--backend", choices=(TENSORRT, TENSORRT_RTX), help="Build with the other TensorRT.")
    parser.add_argument("--plugin", action="append", default=[], metavar="LIB.SO", help="A plugin library.")
    parser.add_argument("--json", action="store_true", help="Print the report alone, as JSON.")
    return parser


def _install_and_validate(folder: Path, backend: str | None, options: dict[str, Any]) -> dict[str, Any]:
    from trtq.verbs.validate import validate

    check_options(options)
    with tempfile.TemporaryDirectory() as scratch:
        if options["baseline"]:
            # It may be the very report that this run replaces.
            _write_report(Path(scratch), result.read_report(Path(options["baseline"])))
            options = {**options, "baseline": scratch}
        _install(folder, backend, tuple(options["plugin"]))
        report = validate(folder, **options)
    stored = result.read_report(folder / result.REPORT)
    # The terms stay the build's, whatever this one run was held to.
    _write_report(folder, {**stored, **report, result.TERMS: stored[result.TERMS]})
    return report


def _install(folder: Path, backend: str | None, plugins: tuple[str, ...]) -> None:
    """Leave in `folder` a result whose engine was built here and is not yet timed."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        with zipfile.ZipFile(_ARCHIVE) as archive:
            archive.extractall(scratch, [n for n in archive.namelist() if n.startswith(result.PACKED + "/")])
        draft = Path(scratch, result.PACKED)
        _check_replaceable(folder, draft)
        terms = _build(result.Result.read(draft), backend, plugins)
        planned = json.loads((draft / result.PLAN).read_bytes())["layers"]
        layers = [
            {"name": name, "precision": precision, "built": terms.engine.precision_of(name)}
            for name, precision in planned.items()
        ]
        untimed = {"format": result.FORMAT, "met": None, "backend": terms.device.backend, "layers": layers}
        _write_report(draft, {**untimed, result.TERMS: terms.to_dict()})
        shutil.copytree(draft, folder, copy_function=shutil.move, dirs_exist_ok=True)
    if not terms.device.can_run:
        raise DeviceError(f"Built {folder / result.ENGINE}, but there is no GPU here to validate it on.")


def _check_replaceable(folder: Path, draft: Path) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    names = [result.MODEL, result.PLAN]
    same, _, _ = filecmp.cmpfiles(folder, draft, names, shallow=False)
    # Only `trtq build` writes a page, and its figures would be left beside another engine.
    if same != names or (folder / result.PAGE).exists():
        raise InputError(f"{folder} holds something else. Move it away, or give -o another folder.")


def _build(packed: result.Result, backend: str | None, plugins: tuple[str, ...]) -> result.Terms:
    from trtq.devices import open_device

    settings = packed.terms.engine.settings
    if backend and settings.backend == ONNXRUNTIME:
        raise InputError("This model was lowered for ONNX Runtime on the CPU. Leave --backend out.")
    backend = backend or settings.backend
    with open_device(None) as device:
        try:
            info, arch = device.probe(backend), None
        except DeviceError:
            if not settings.arch:
                raise
            info, arch = device.probe(backend, settings.arch), settings.arch
        print(f"Building with {info.backend} {info.version}. This can take minutes.", file=sys.stderr)
        settings = replace(settings, backend=backend, arch=arch, plugins=plugins or settings.plugins)
        engine = device.build(packed.folder / result.MODEL, settings)
        if backend != ONNXRUNTIME:
            device.fetch(engine, packed.folder / result.ENGINE)
    return replace(packed.terms, device=info, engine=engine)


def _write_report(folder: Path, report: dict[str, Any]) -> None:
    (folder / result.REPORT).write_text(json.dumps(report, indent=2) + "\n")
