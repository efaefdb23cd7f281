"""Each command and its Python function, with an empty cache, on the CPU. It needs GNU time.

    python benchmarks/commands.py ZOO DATA [--parts verbs inputs startup]

verbs    every command, on a small and a large model
inputs   `calibrate` on 128 samples from each kind of data; DATA is as for zoo.py
startup  `--help`, and a mistyped option
"""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from polygraphy.json import save_json
from runs import TRTQ, execute, run_parts
from tables import row, table

import trtq

SAMPLES = 128
TOKENIZER = {"tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}


def both_ways(scratch, verb, *arguments, settings=None, **options):
    """The seconds of the command, and of the function once it is imported."""
    flags = [f"--{key.replace('_', '-')}={x}" for key, x in {**options, **(settings or {})}.items()]
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        run = execute([*TRTQ, verb, *arguments, *flags], scratch / "log", Path(cache))
    if verb == "init":
        options["output"].unlink()  # it replaces no file
    function, options = getattr(trtq, verb), {**options, "preprocess": settings} if settings else options
    with tempfile.TemporaryDirectory(dir=scratch) as os.environ["TRTQ_CACHE"]:
        started = time.perf_counter()
        function(*arguments, **options)
        return f"{run['seconds']:.1f}{' (fails)' * run['failed']}, {time.perf_counter() - started:.1f}"


def verbs(options, scratch):
    cells = {}
    for name in (models := ("mobilenetv3", "resnet50")):
        model, calib, out = (
            options.zoo / name / "model.onnx",
            options.zoo / name / "calib.npz",
            scratch / name,
        )
        search = {"max_error": 100, "max_builds": 2, "effort": "fast", "backend": "onnxruntime"}
        calls = {
            "doctor": ([], {"backend": "onnxruntime"}),
            "init": ([model], {"calib": calib, "output": out.with_suffix(".toml")}),
            "inspect": ([model], {"calib": calib}),
            "calibrate": ([model], {"calib": calib, "output": out.with_suffix(".cache")}),
            "quantize": ([model], {"calib": calib, "output": out.with_suffix(".onnx"), "effort": "fast"}),
            "build": ([model], {"calib": calib, "output": out, **search}),
            "validate": ([out], {}),
            "pack": ([out], {"output": out.with_suffix(".pyz")}),
        }
        for verb, (arguments, keywords) in calls.items():
            cells.setdefault(verb, []).append(both_ways(scratch, verb, *arguments, **keywords))
    table("Command", *models)
    for verb, times in cells.items():
        row(f"`{verb}`", *times)


def kinds_of_data(options, scratch):
    pixels = np.load(arrays := options.zoo / "resnet18/calib.npz")["image"]
    np.save(scratch / "pixels.npy", pixels)
    save_json([{"image": each[None]} for each in pixels], str(scratch / "inputs.json"))
    script = "import numpy\n\ndef load_data():\n    yield from numpy.load({!r})\n"
    (scratch / "loader.py").write_text(script.format(str(scratch / "pixels.npy")), encoding="utf-8")
    for path in (arrays, *(scratch / name for name in ("pixels.npy", "inputs.json", "loader.py"))):
        yield "resnet18", path, None
    (photos := scratch / "photos").mkdir()
    for photo in sorted((options.data / "imagenet").glob("*.jpg"))[:SAMPLES]:
        shutil.copy(photo, photos)
    yield "resnet18", photos, {"preset": "imagenet"}

    yield "minilm", options.zoo / "minilm/calib.npz", None
    rows = (options.data / "sst2/dev.tsv").read_text(encoding="utf-8").splitlines()[: SAMPLES + 1]
    texts = [each.split("\t")[0] for each in rows[1:]]
    for name, lines in {"tsv": rows, "txt": texts, "jsonl": [json.dumps({"text": x}) for x in texts]}.items():
        (path := scratch / f"text.{name}").write_text("\n".join(lines), encoding="utf-8")
        yield "minilm", path, TOKENIZER


def inputs(options, scratch):
    table("Model", "Samples", "Seconds")
    for name, calib, settings in kinds_of_data(options, scratch):
        model, output = options.zoo / name / "model.onnx", scratch / "calib.cache"
        row(
            name,
            calib.name,
            both_ways(scratch, "calibrate", model, calib=calib, output=output, settings=settings),
        )


def startup(_, scratch):
    table("Command", "Seconds, median of 9")
    for words in ("--help", "build --help", "build --taget-ms 10"):
        runs = [execute([*TRTQ, *words.split()], scratch / "log", scratch) for _ in range(9)]
        row(f"`trtq {words}`", float(np.median([run["seconds"] for run in runs])))


if __name__ == "__main__":
    run_parts([verbs, inputs, startup], __doc__, "zoo", "data")
