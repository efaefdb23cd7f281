"""Find, build and confirm the most accurate engine within a latency budget."""

from __future__ import annotations

import re
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any, Sequence

from trtq import cache
from trtq.devices import open_device
from trtq.graph.plan import Plan
from trtq.inputs.load import PreprocessOption, load_inputs
from trtq.inputs.slots import ShapeOption
from trtq.recipe.fitter import Fitter
from trtq.recipe.settings import FitSettings
from trtq.runtime import result
from trtq.runtime.errors import InputError
from trtq.verbs.building.bench import Bench, Subject
from trtq.verbs.building.choices import Choices
from trtq.verbs.building.command import command_line
from trtq.verbs.building.decision import Decision
from trtq.verbs.building.delivery import deliver
from trtq.verbs.building.destination import Destination
from trtq.verbs.building.request import Request
from trtq.verbs.building.summary import summarize
from trtq.verbs.keywords import check_keywords


def build(
    model: Any,
    calib: Any = None,
    *,
    eval: Any = None,
    shape: ShapeOption = None,
    preprocess: PreprocessOption = None,
    output: str | Path = "trtq-out",
    device: str | Sequence[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the result to `output` and return its report. A miss has `met` false, and goes to closest/.

    `options` are those of `trtq build`, such as `target_ms=10`: the fields of `Request` and `FitSettings`.
    With several devices, each gets a sub-folder, and the report lists theirs under "devices".
    """
    check_keywords(build, options, Request, FitSettings)
    fitting = {field.name: options.pop(field.name) for field in fields(FitSettings) if field.name in options}
    request, settings = Request(**options), FitSettings(**fitting)
    plan_file = Path(request.plan) if request.plan else None
    folders = _folders(Path(output), device)
    destinations = {url: Destination(folder, plan_file, (model, calib, eval)) for url, folder in folders}
    for destination in destinations.values():
        destination.check(model)

    with ExitStack() as stack:
        devices = {url: stack.enter_context(open_device(url)) for url in destinations}
        infos = {url: devices[url].probe(request.backend, request.arch) for url in devices}
        targets = {url: request.target(info) for url, info in infos.items()}
        subject = Subject.of(request, load_inputs(model, calib, eval, preprocess=preprocess, shape=shape))
        plan = plan_file and Plan.read(plan_file, subject.graph)
        for url, target in targets.items():
            if target.implicit and (not plan or plan.int8):
                destinations[url].check_calibration(certain=bool(plan))
        given = {"calib": calib, "eval": eval, "shape": shape, "device": device, "output": output}
        command = command_line(model, given, preprocess, request, settings)

        reports = []
        for url, target in targets.items():
            with cache.scratch() as scratch:
                fitter = Fitter(subject.graph, subject.inputs.split, target, settings)
                bench = Bench(subject, devices[url], infos[url], fitter, scratch)
                decision = Decision(bench, Choices.of(subject.graph, target, request.keep))
                final = decision.follow(plan) if plan else decision.search()

                report = {**summarize(decision, final), "model": _name(model), "command": command}
                reports.append(deliver(destinations[url], bench, final, report))
    if len(reports) == 1:
        return reports[0]
    verdicts = {report["met"] for report in reports}
    return {
        "format": result.FORMAT,
        "met": False if False in verdicts else verdicts.pop(),
        "devices": reports,
    }


def _folders(output: Path, device: str | Sequence[str] | None) -> list[tuple[str | None, Path]]:
    urls = [device] if isinstance(device, str) else list(device or ())
    if len(urls) < 2:
        return [(urls[0] if urls else None, output)]
    names = [re.sub(r"[^\w.-]+", "-", re.sub(r"^ssh://([^@]*@)?", "", url)).strip("-.") for url in urls]
    if len(set(names)) < len(names):
        raise InputError("Two --device options name the same board. Give each once.")
    return [(url, output / name) for url, name in zip(urls, names)]


def _name(model: Any) -> str:
    return str(model) if isinstance(model, (str, Path)) else type(model).__name__
