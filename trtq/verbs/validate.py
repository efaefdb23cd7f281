"""Time an engine on a device, and check it against its budget and its references."""

from __future__ import annotations

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Sequence, TypeVar

from trtq import cache
from trtq.devices import Device, open_device
from trtq.devices.subject import Subject
from trtq.report.junit import write_junit
from trtq.runtime import result
from trtq.runtime.arrays import read_batches, write_batches
from trtq.runtime.detector import Detector
from trtq.runtime.errors import InputError
from trtq.runtime.validation import samples
from trtq.runtime.validation.checks import Baseline, differences
from trtq.runtime.validation.options import MAX_ERROR, TOLERANCE, check_options
from trtq.runtime.validation.verdict import verdict
from trtq.runtime.values import Accuracy, Engine, TimingSettings

logger = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", result.Terms, TimingSettings)


def validate(
    path: str | PathLike[str],
    *,
    target_ms: float | None = None,
    percentile: float | None = None,
    max_error: float | None = None,
    runs: int | None = None,
    duration: float | None = None,
    rate: float | None = None,
    baseline: str | PathLike[str] | None = None,
    tolerance: float | None = None,
    junit: str | PathLike[str] | None = None,
    inputs: str | PathLike[str] | None = None,
    references: str | PathLike[str] | None = None,
    plugin: Sequence[str] = (),
    backend: str | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Validate a result folder or an engine file. What is left out is taken from the result."""
    check_options(locals())
    subject = Subject.find(Path(path), backend)
    earlier = (
        Baseline.read(Path(baseline), TOLERANCE if tolerance is None else tolerance) if baseline else None
    )
    given = _read_samples(inputs, references)
    if max_error is not None and not references and (inputs or not subject.terms):
        raise InputError("--max-error needs outputs to compare with. Give --inputs and --references.")
    with open_device(device) as opened, cache.scratch() as scratch:
        info, engine = subject.load(opened, [plugin] if isinstance(plugin, str) else plugin)
        stored = subject.terms or result.Terms(info, engine, TimingSettings(), None, MAX_ERROR)
        notes = [f"Since the build, {change}." for change in differences(stored.device, info)]
        plain = TimingSettings(stored.timing.percentile, stored.timing.rate, stored.timing.copies)
        pacing = _given(plain, percentile=percentile, rate=rate, runs=runs, duration=duration)
        pacing = replace(pacing, rate=pacing.rate or None)
        terms = _given(
            stored, device=info, engine=engine, timing=pacing, target_ms=target_ms, max_error=max_error
        )
        folder = Path(path) if subject.terms and not inputs else _write_samples(scratch, engine, *given)
        if not subject.terms and not inputs:
            notes.append(
                "The inputs were made up. Give --inputs if the latency depends on them, as with NMS."
            )
        accuracy = None
        if references:
            accuracy = _judge(opened, folder, replace(terms, references_from=None), notes)
        elif folder == Path(path):
            accuracy = _judge(opened, folder, terms, notes)
        if duration:
            logger.info("Soaking for %g seconds.", duration)
        timing = opened.time(engine, folder / result.INPUTS, pacing)
    report = {**verdict(terms, timing, accuracy, earlier, notes), "path": str(path)}
    if junit:
        write_junit(report, Path(junit))
    return report


def _judge(device: Device, folder: Path, terms: result.Terms, notes: list[str]) -> Accuracy | None:
    inputs, references = folder / result.INPUTS, folder / result.OUTPUTS
    if next(read_batches(references), None) == {}:
        notes.append("The outputs were not checked: this result was made with --arch and has no references.")
        return None
    if terms.references_from in (None, terms.engine.sha256):
        detector = Detector.from_dict(terms.detector) if terms.detector else None
        return device.judge(terms.engine, inputs, references, detector)
    notes.append("The references are another build's selections, so values were compared in any order.")
    return device.judge(terms.engine, inputs, references, ordered=False)


def _given(settings: _Settings, **options: Any) -> _Settings:
    return replace(settings, **{name: value for name, value in options.items() if value is not None})


def _read_samples(
    inputs: str | PathLike[str] | None, references: str | PathLike[str] | None
) -> tuple[samples.Arrays, samples.Arrays]:
    if references and not inputs:
        raise InputError("--references needs the --inputs that they came from.")
    feeds, outputs = (samples.read_npz(Path(file)) if file else {} for file in (inputs, references))
    if outputs and samples.sample_count(outputs) != samples.sample_count(feeds):
        raise InputError(f"{inputs} and {references} must hold the same number of samples.")
    return feeds, outputs


def _write_samples(folder: Path, engine: Engine, feeds: samples.Arrays, outputs: samples.Arrays) -> Path:
    batches = samples.input_batches(feeds, engine.inputs) if feeds else [samples.made_up_batch(engine.inputs)]
    write_batches(folder / result.INPUTS, batches)
    if outputs:
        write_batches(folder / result.OUTPUTS, samples.reference_batches(outputs, engine.inputs))
    return folder
