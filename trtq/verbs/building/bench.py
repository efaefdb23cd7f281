"""Turning a plan into an engine on one device, and examining that engine."""

from __future__ import annotations

import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trtq.devices import Device
from trtq.graph.model import Graph
from trtq.graph.plan import Plan
from trtq.graph.targets import Target
from trtq.inputs.load import Inputs
from trtq.recipe.fitter import Fitted, Fitter
from trtq.runtime import result
from trtq.runtime.arrays import read_batches, write_batches
from trtq.runtime.detector import Detector
from trtq.runtime.errors import InputError
from trtq.runtime.values import Accuracy, BuildSettings, DeviceInfo, Engine, Timing
from trtq.verbs.building.metric import Metric, Score
from trtq.verbs.building.request import Request
from trtq.verbs.building.workload import Workload


@dataclass(frozen=True)
class Subject:
    """What a build knows before it meets a device."""

    request: Request
    inputs: Inputs
    graph: Graph
    workload: Workload
    metric: Metric | None
    detector: Detector | None

    @classmethod
    def of(cls, request: Request, inputs: Inputs) -> Subject:
        workload = Workload.of(inputs, request.batch, request.at)
        detector = Detector.parse(request.detector) if request.detector else None
        metric = Metric.named(request.metric) if request.metric else None
        if metric:
            metric.check(inputs.split.check)
        graph = Graph.load(inputs.model, inputs.split.fit)
        if workload.batch > 1 and not inputs.model.fixed_batch:
            # Some exports call the batch symbolic, yet have 1 written into a Reshape.
            try:
                graph.executor.run(next(workload.batches()), graph.scored)
            except InputError as error:
                raise InputError(f"The model does not run with --batch {workload.batch}. {error}") from error
        return cls(request, inputs, graph, workload, metric, detector)

    @property
    def judged_early(self) -> bool:
        """Whether the model ends in a choice (NMS, TopK, ArgMax) or a plugin, and is judged before it."""
        return set(self.graph.scored) != {output.name for output in self.inputs.model.outputs}


@dataclass(frozen=True)
class Built:
    plan: Plan
    effort: str
    islands: bool
    fitted: Fitted
    onnx: Path  # alone in its folder, but for its data
    engine: Engine

    def discard(self) -> None:
        shutil.rmtree(self.onnx.parent)


@dataclass(frozen=True)
class Quality:
    accuracy: Accuracy
    limit: float | None
    score: Score | None = None

    @property
    def passed(self) -> bool:
        within = math.isfinite(self.accuracy.error) and self.accuracy.within(self.limit or math.inf)
        return within and (self.score is None or self.score.passed)

    @property
    def excess(self) -> float:
        """Roughly how many times too large the error is, for an engine that did not pass."""
        if self.limit and self.accuracy.error > self.limit:
            return self.accuracy.error / self.limit
        # A metric and lost detections say little about how far off the error is.
        return 1.5


@dataclass
class Bench:
    subject: Subject
    device: Device
    info: DeviceInfo
    fitter: Fitter
    scratch: Path

    @property
    def target(self) -> Target:
        return self.fitter.target

    @cached_property
    def settings(self) -> BuildSettings:
        """Those that every plan shares."""
        request = self.subject.request
        return BuildSettings(
            self.info.backend,
            self.subject.workload.shapes,
            dla=request.dla,
            workspace=request.workspace and request.workspace << 20,
            plugins=tuple(map(str, request.plugin)),
            arch=request.arch,
        )

    def build(self, plan: Plan, effort: str, islands: bool = False) -> Built:
        fitted = self.fitter.fit(plan, effort, islands=islands)
        return Built(plan, effort, islands, fitted, *self._engine(fitted))

    def _engine(self, fitted: Fitted, scored_only: bool = False) -> tuple[Path, Engine]:
        path = Path(tempfile.mkdtemp(dir=self.scratch), result.MODEL)
        written = self.fitter.write(fitted, path, scored_only=scored_only)
        return path, self.device.build(path, replace(self.settings, **written.settings))

    def time(self, built: Built, baseline: Built | None = None, both_ways: bool = False) -> Timing:
        settings = replace(self.subject.request.timing, both_ways=both_ways)
        return self.device.time(
            built.engine, self.timed_inputs, settings, baseline.engine if baseline else None
        )

    def examine(self, built: Built) -> Quality:
        """Its error on the check samples: the engine's own, or simulated where it cannot run."""
        subject = self.subject
        limit = subject.request.error_limit
        if not self.info.can_run:
            return Quality(
                self.fitter.error(built.fitted, subject.inputs.split.check, subject.detector), limit
            )
        engine = self._engine(built.fitted, scored_only=True)[1] if subject.judged_early else built.engine
        accuracy = self.device.judge(engine, *self._check_batches, subject.detector)
        if subject.metric is None:
            return Quality(accuracy, limit)
        fp32 = self._fp32_score(subject.metric)
        outputs = Path(tempfile.mkdtemp(dir=self.scratch))
        self.device.run(engine, self._check_batches[0], outputs)
        score = self._score(subject.metric, outputs)
        return Quality(
            accuracy, limit, Score(subject.metric.name, fp32, score, subject.request.max_drop or 0)
        )

    def _fp32_score(self, metric: Metric) -> float:
        score = self._score(metric, self._check_batches[1])
        if not math.isfinite(score):
            raise InputError(
                f"The metric {metric.name} gives {score} for the FP32 model. Padding is NaN in its outputs: "
                "leave that out of the score."
            )
        return score

    def _score(self, metric: Metric, outputs: Path) -> float:
        return metric.score(
            self.subject.inputs.split.check, self.subject.workload.batch, read_batches(outputs)
        )

    @cached_property
    def timed_inputs(self) -> Path:
        write_batches(self.scratch / "timed", self.subject.workload.batches())
        return self.scratch / "timed"

    @cached_property
    def _check_batches(self) -> tuple[Path, Path]:
        """The folders of the check samples, and of the untouched model's outputs for them."""
        check, batch = self.subject.inputs.split.check, self.subject.workload.batch
        feeds, references = self.scratch / "check", self.scratch / "references"
        fill = bool(self.subject.inputs.model.fixed_batch)
        write_batches(feeds, (each.feeds for each in check.batches(batch, fill=fill)))
        write_batches(references, (outputs for _, outputs in self.fitter.references(check, batch)))
        return feeds, references
