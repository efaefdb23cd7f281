"""The worker on a board, reached over SSH."""

from __future__ import annotations

import inspect
import json
import logging
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Mapping, Sequence

from trtq import cache, cache_limit
from trtq.devices.bundle import travelling_sources
from trtq.devices.connection import Address, Connection, ConnectionLost
from trtq.devices.pieces import split
from trtq.devices.transport import Exit
from trtq.progress import track
from trtq.runtime import jobs
from trtq.runtime.errors import DeviceError, InputError

logger = logging.getLogger(__name__)

PIECES_AT_ONCE = 128
RETRY_PAUSES_S = (0, 2, 5, 10, 20, 30)


class SshTransport:
    """Files go in pieces named by their content, so a weight crosses the network only once."""

    def __init__(self, url: str) -> None:
        self._address, self._session = Address.parse(url), uuid.uuid4().hex
        self._manifests: dict[str, dict[str, list[str]]] = {}
        self._connect()
        try:
            self._worker = self._send(travelling_sources())
        except BaseException:
            self.close()
            raise

    @property
    def store(self) -> str:
        return self._folders["store"]

    def send(self, folder: Path, names: Sequence[str]) -> str:
        key = self._send({_inside(name): folder / name for name in names})
        return f"{self._folders['sent']}/{key}"

    def locate(self, path: str) -> str:
        return path

    def run(self, job: Path, result: Path) -> Exit:
        request = (job / jobs.REQUEST).read_bytes()
        needed = [key for key in self._manifests if key == self._worker or key.encode() in request]
        folders = {key: self._manifests[key] for key in needed}
        ended = self._ask("run", request, worker=self._worker, folders=folders)
        for name, there in ended["files"].items():
            (result / _inside(name)).parent.mkdir(parents=True, exist_ok=True)
            self.fetch(there, result / name)
        return Exit(ended["code"], ended["log"])

    def survey(self) -> dict[str, Any]:
        """What the board has, from `trtq.runtime.survey`."""
        folders = {self._worker: self._manifests[self._worker]}
        ended = self._ask("survey", worker=self._worker, folders=folders)
        if ended["code"]:
            raise DeviceError(f"Python failed on {self._address.login}:\n{ended['log']}")
        return json.loads(ended["log"].splitlines()[-1])

    def fetch(self, path: str, to: Path) -> None:
        with to.open("wb") as file:
            while block := self._ask("get", path=path, offset=file.tell()):
                file.write(block)

    def close(self) -> None:
        if self._connection.is_open:
            with suppress(DeviceError):
                self._connection.ask("finish")
            self._connection.close()

    def _send(self, paths: Mapping[str, Path]) -> str:
        files = {name: list(split(path)) for name, path in paths.items()}
        manifest = {name: [piece.sha256 for piece in pieces] for name, pieces in files.items()}
        key = cache.digest(manifest)
        if key not in self._manifests:
            by_hash = {piece.sha256: piece for pieces in files.values() for piece in pieces}
            lacking = [by_hash[name] for name in self._ask("lacking", pieces=list(by_hash))]
            loads = [lacking[at : at + PIECES_AT_ONCE] for at in range(0, len(lacking), PIECES_AT_ONCE)]
            for load in track(loads, f"Sending to {self._address.login}", len(loads)):
                data = b"".join(piece.read() for piece in load)
                self._ask("put", data, sizes=[piece.size for piece in load])
            self._manifests[key] = manifest
        return key

    def _connect(self) -> None:
        source, most_bytes = inspect.getsource(cache_limit).encode(), cache.most_bytes()
        self._connection = Connection(self._address, self._session)
        try:
            self._folders: dict[str, str] = self._connection.ask("start", source, most_bytes=most_bytes)
        except DeviceError:
            self._connection.close()
            raise

    def _ask(self, verb: str, payload: bytes = b"", **arguments: Any) -> Any:
        """Every request can be repeated, so a dropped connection costs only the one under way."""
        pauses = iter(RETRY_PAUSES_S)
        while True:
            try:
                if not self._connection.is_open:
                    self._connect()
                return self._connection.ask(verb, payload, **arguments)
            except ConnectionLost as lost:
                pause = next(pauses, None)
                if pause is None:
                    remedy = "Finished builds are kept: run the same command again."
                    raise DeviceError(f"{lost}\n{remedy}") from lost
                logger.warning("Lost the connection to %s; logging in again.", self._address.login)
                time.sleep(pause)


def _inside(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(f"The file {name!r} lies outside its folder. Keep a model's data files beside it.")
    return name
