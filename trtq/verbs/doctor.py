"""Check that a machine can build and time engines, and name the fix for what it lacks."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from trtq import cache
from trtq.devices import Device, open_device
from trtq.devices.diagnosis import OK, PROBLEM, WARNING, Finding, missing_packages, timing_hazards
from trtq.devices.ssh import SshTransport
from trtq.runtime.errors import DeviceError
from trtq.runtime.survey import survey
from trtq.runtime.values import ONNXRUNTIME, DeviceInfo

FORMAT = 1


def doctor(*, device: str | None = None, backend: str | None = None) -> dict[str, Any]:
    """Examine this machine, or the board at `device`. `ready` says whether it can build and time."""
    if device is None:
        with open_device(None) as here:
            return _examine(here, survey(cache.folder("device")), backend, _build_extra())
    transport = SshTransport(device)
    with Device(transport) as board:
        return _examine(board, transport.survey(), backend, [])


def _examine(
    device: Device, facts: dict[str, Any], backend: str | None, more: list[Finding]
) -> dict[str, Any]:
    findings, info = list(missing_packages(facts, backend)), None
    if not findings:
        try:
            info = device.probe(backend)
            findings.append(Finding(OK, _abilities(info)))
        except DeviceError as error:
            findings.append(Finding(PROBLEM, str(error)))
    findings += [*timing_hazards(facts), *more]
    return {
        "format": FORMAT,
        "ready": info is not None,
        "backend": info and info.backend,
        "device": info and info.to_dict(),
        "machine": facts,
        "findings": [finding._asdict() for finding in findings],
    }


def _abilities(info: DeviceInfo) -> str:
    if info.backend == ONNXRUNTIME:
        return f"ONNX Runtime {info.version} works. It times the CPU, which says nothing of a GPU."
    modes = ["Q/DQ", *["--mode implicit"] * info.calibrator, *["--dla"] * bool(info.dla_cores)]
    return f"{info.backend} {info.version} works, with {', '.join(modes)}."


def _build_extra() -> list[Finding]:
    if all(map(find_spec, ("torch", "onnx_ir"))):
        return []
    detail = "This install can validate and pack, but not build, quantize or calibrate."
    return [Finding(WARNING, detail, "Install trtq with its extra, 'trtq[build]', on Python 3.10 to 3.14")]
