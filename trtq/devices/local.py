"""The worker as a child process on this machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from trtq import cache
from trtq.devices.transport import Exit


class LocalTransport:
    @property
    def store(self) -> str:
        return str(cache.folder("device"))

    def send(self, folder: Path, names: Sequence[str]) -> str:
        return str(folder.absolute())

    def locate(self, path: str) -> str:
        return str(Path(path).resolve()) if Path(path).is_file() else path

    def run(self, job: Path, result: Path) -> Exit:
        # The child imports what this process would, also from inside a .pyz.
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        log = job / "log.txt"
        with log.open("wb") as output, subprocess.Popen(
            [sys.executable, "-m", "trtq.runtime", str(job), str(result)],
            cwd=job,
            env={**os.environ, "PYTHONPATH": search_path},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
        ) as worker:
            try:
                code = worker.wait()
            finally:
                worker.kill()
        return Exit(code, log.read_text(errors="replace"))

    def fetch(self, path: str, to: Path) -> None:
        shutil.copyfile(path, to)

    def close(self) -> None:
        pass
