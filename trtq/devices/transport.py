"""How files and jobs get to a device."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Sequence


@dataclass(frozen=True)
class Exit:
    """How a worker process ended."""

    code: int  # -N or 128 + N for signal N
    log: str  # its stdout and stderr


class Transport(Protocol):
    @property
    def store(self) -> str:
        """A lasting folder on the device, where the worker keeps engines and timing caches."""

    def send(self, folder: Path, names: Sequence[str]) -> str:
        """Return a folder on the device that holds these files of `folder`, under the same relative names."""

    def locate(self, path: str) -> str:
        """A file on the device that the user named, as the worker must name it from its own folder."""

    def run(self, job: Path, result: Path) -> Exit:
        """Run `python -m trtq.runtime JOB RESULT` on the device, and leave what it wrote in `result`.

        Both folders exist here; `job` holds job.json alone. The worker ends when its stdin closes,
        so that must stay open meanwhile.
        """

    def fetch(self, path: str, to: Path) -> None:
        """Copy one file from the device."""

    def close(self) -> None: ...
