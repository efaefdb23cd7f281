"""A device as the rest of trtq sees it. Each call is one job in a new worker process."""

from __future__ import annotations

import json
import logging
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtq import cache
from trtq.devices.transport import Exit, Transport
from trtq.runtime import jobs
from trtq.runtime.detector import Detector
from trtq.runtime.errors import BuildError, DeviceError, InputError
from trtq.runtime.files import sha256
from trtq.runtime.onnx_outline import read_outline
from trtq.runtime.values import (
    ONNXRUNTIME,
    Accuracy,
    BuildSettings,
    DeviceInfo,
    Engine,
    Timing,
    TimingSettings,
)

log = logging.getLogger(__name__)

LOG_LINES_SHOWN = 8


class Device:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._warned: set[str] = set()

    def __enter__(self) -> Device:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def probe(self, backend: str | None = None, arch: str | None = None) -> DeviceInfo:
        """Describe the named backend on this device, or the one that the device calls for."""
        return DeviceInfo.from_dict(self._perform("probe", backend=backend, arch=arch))

    def build(self, onnx_path: Path, settings: BuildSettings) -> Engine:
        """Build an engine, or return the one that the device built before from the same content."""
        model, content = self._send_model(onnx_path)
        stored, store = self._located(settings), self._transport.store
        return Engine.from_dict(
            self._perform("build", model=model, content=content, settings=stored, store=store)
        )

    def load(self, path: Path, settings: BuildSettings) -> Engine:
        """Take a finished engine (for onnxruntime, an ONNX file) to the device, and check that it loads."""
        if settings.backend == ONNXRUNTIME:
            return self.build(path, settings)
        there = f"{self._transport.send(path.parent, [path.name])}/{path.name}"
        return Engine.from_dict(self._perform("load", path=there, settings=self._located(settings)))

    def time(
        self, engine: Engine, inputs: Path, settings: TimingSettings, baseline: Engine | None = None
    ) -> Timing:
        """Time the engine on the batches in `inputs`, taken in turn."""
        timing = self._perform(
            "time",
            engine=engine.to_dict(),
            inputs=self._send_folder(inputs),
            settings=settings.to_dict(),
            baseline=baseline and baseline.to_dict(),
        )
        return Timing.from_dict(timing)

    def judge(
        self,
        engine: Engine,
        inputs: Path,
        references: Path,
        detector: Detector | None = None,
        ordered: bool = True,
    ) -> Accuracy:
        accuracy = self._perform(
            "judge",
            engine=engine.to_dict(),
            inputs=self._send_folder(inputs),
            references=self._send_folder(references),
            detector=detector and detector.to_dict(),
            ordered=ordered,
        )
        return Accuracy.from_dict(accuracy)

    def run(self, engine: Engine, inputs: Path, out: Path) -> None:
        """Write the engine's outputs to `out`, for `read_batches`."""
        self._perform("run", out, engine=engine.to_dict(), inputs=self._send_folder(inputs))

    def fetch(self, engine: Engine, to: Path) -> None:
        self._transport.fetch(engine.path, to)
        if sha256(to) != engine.sha256:
            raise DeviceError(f"{engine.path} has changed since it was built. Delete it and run again.")

    def _located(self, settings: BuildSettings) -> dict[str, Any]:
        return replace(settings, plugins=tuple(map(self._transport.locate, settings.plugins))).to_dict()

    def _send_model(self, path: Path) -> tuple[str, str]:
        """The model's path on the device, and a hash of it and its external data."""
        names = [path.name, *read_outline(path).data_files]
        try:
            content = cache.digest([sha256(path.parent / name) for name in names])
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. Keep a model's data files beside it."
            ) from error
        return f"{self._transport.send(path.parent, names)}/{path.name}", content

    def _send_folder(self, folder: Path) -> str:
        return self._transport.send(folder, sorted(path.name for path in folder.glob("*")))

    def _perform(self, verb: str, outputs: Path | None = None, **arguments: Any) -> Any:
        with cache.scratch() as scratch:
            job, result = scratch / "job", scratch / "result"
            job.mkdir()
            result.mkdir()
            request = {"format": jobs.FORMAT, "verb": verb, "arguments": arguments}
            (job / jobs.REQUEST).write_text(json.dumps(request))
            ending = self._transport.run(job, result)
            if not (result / jobs.ANSWER).exists():
                raise (BuildError if verb == "build" else DeviceError)(_describe_crash(verb, ending))
            answer = json.loads((result / jobs.ANSWER).read_bytes())
            for warning in sorted(set(answer["warnings"]) - self._warned):
                self._warned.add(warning)
                log.warning(warning)
            if "error" in answer:
                known = {kind.__name__: kind for kind in (InputError, BuildError)}
                raise known.get(answer["error"], DeviceError)(answer["message"])
            if outputs:
                shutil.copytree(result / jobs.OUTPUTS, outputs, dirs_exist_ok=True)
            return answer["value"]


def _describe_crash(verb: str, ending: Exit) -> str:
    number = -ending.code if ending.code < 0 else ending.code - 128
    if number == signal.SIGKILL:
        return (
            f"The worker was killed during its {verb} job, most likely for lack of memory. "
            "Close other programs, add swap, or lower --workspace or --batch."
        )
    crashed = number in signal.valid_signals()
    how = f"crashed ({signal.strsignal(number)})" if crashed else f"ended with exit code {ending.code}"
    last_words = "\n".join(ending.log.strip().splitlines()[-LOG_LINES_SHOWN:])
    return f"The worker {how} during its {verb} job. `trtq doctor` checks the device.\n{last_words}".strip()
