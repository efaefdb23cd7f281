"""The files of a result."""

from __future__ import annotations

import json
import logging
import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from trtq.report.handoff import write_handoff
from trtq.report.page import render_page
from trtq.runtime import result
from trtq.runtime.arrays import write_batches
from trtq.runtime.errors import InputError
from trtq.runtime.validation.checks import ERROR_NOISE
from trtq.runtime.validation.options import MAX_ERROR, TOLERANCE
from trtq.verbs.building.bench import Bench
from trtq.verbs.building.decision import Final
from trtq.verbs.building.destination import Destination, file_hashes

log = logging.getLogger(__name__)


def deliver(destination: Destination, bench: Bench, final: Final, report: dict[str, Any]) -> dict[str, Any]:
    """Write the result, to closest/ if it missed, and return the report as it was written."""
    missed = final.met is False
    if missed and (destination.folder / result.REPORT).exists():
        kept = f"The earlier result in {destination.folder} was left alone."
        report = {**report, "verdict": f"{report['verdict']} {kept}"}
    for warning in report["warnings"]:
        log.warning(warning)

    def write_to(place: Destination) -> dict[str, Any]:
        with place.receiving() as draft:
            return _write(draft, bench, final, {**report, "folder": str(place.folder)})

    try:
        written = write_to(destination.closest() if missed else destination)
    except InputError as error:
        spare = destination.spare(result.CLOSEST if missed else "result")
        try:
            write_to(spare)
        except InputError:
            with suppress(OSError):
                spare.folder.rmdir()
            raise error from error.__cause__  # as on a full disk; the user did not name the spare folder
        # Still an error, or a script would take the folder's earlier result for this one.
        raise InputError(f"{error} The finished result is in {spare.folder}.") from error
    if not missed:
        destination.remove_miss()
    return written


def _write(folder: Path, bench: Bench, final: Final, report: dict[str, Any]) -> dict[str, Any]:
    built, terms = final.built, _terms(bench, final)
    shutil.copytree(built.onnx.parent, folder, dirs_exist_ok=True)
    if not bench.target.on_cpu:
        bench.device.fetch(built.engine, folder / result.ENGINE)
    (folder / result.PLAN).write_text(built.plan.to_json(), encoding="utf-8")
    _write_references(folder, bench, final)
    write_handoff(folder, terms, bench.subject.inputs.preprocess)
    (folder / result.PAGE).write_text(render_page(report), encoding="utf-8")
    text = json.dumps({**report, result.TERMS: terms.to_dict(), result.FILES: file_hashes(folder)}, indent=2)
    (folder / result.REPORT).write_text(text + "\n")
    return json.loads(text)


def _terms(bench: Bench, final: Final) -> result.Terms:
    subject, error = bench.subject, final.quality.accuracy.error
    # `validate` has no labels, so an engine that was held to a metric is later held to its own error.
    own = error * (1 + TOLERANCE) + ERROR_NOISE if math.isfinite(error) else 0
    limit = final.quality.limit or max(MAX_ERROR, own)
    detector = subject.detector.to_dict() if subject.detector else None
    engine = final.built.engine
    source = engine.sha256 if _is_its_own_reference(bench) else None
    return result.Terms(bench.info, engine, subject.request.timing, final.target_ms, limit, detector, source)


def _is_its_own_reference(bench: Bench) -> bool:
    """An engine that returns none of the tensors that it was judged on is later held to what it gives now."""
    names = {output.name for output in bench.subject.inputs.model.outputs}
    return names.isdisjoint(bench.subject.graph.scored) and bench.info.can_run


def _write_references(folder: Path, bench: Bench, final: Final) -> None:
    shutil.copytree(bench.timed_inputs, folder / result.INPUTS)
    workload, model = bench.subject.workload, bench.subject.inputs.model
    names = {output.name for output in model.outputs}
    if _is_its_own_reference(bench):
        bench.device.run(final.built.engine, bench.timed_inputs, folder / result.OUTPUTS)
        return
    references = bench.fitter.references(workload.timed, workload.batch)
    outputs = ({name: array for name, array in batch.items() if name in names} for _, batch in references)
    write_batches(folder / result.OUTPUTS, outputs)
