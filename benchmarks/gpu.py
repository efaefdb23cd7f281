"""Fitting on CUDA beside fitting on the same machine's CPU, on the models that zoo.py writes.

    python benchmarks/gpu.py ZOO WORK

It needs GNU time and a CUDA build of torch, and no TensorRT. Results are kept in WORK, as by side_by_side.py.
"""

import argparse
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from runs import measure
from tables import row, table

RUNS = ["calibrate", "fast", "full"]
DEVICES = {"CUDA": {}, "CPU": {"CUDA_VISIBLE_DEVICES": ""}}


def cell(run: str, folder: Path, work: Path, device: str) -> str:
    (work := work / device / folder.name).mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(os.environ, DEVICES[device]):
        result = measure(run, folder, work, sys.executable)
    if result["failed"]:
        return "fails"
    return f"{result['seconds']:.1f}" + (f", {result['db']:.1f}" if "db" in result else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", default=["resnet18", "mobilenetv3", "minilm", "vit_b"])
    parser.add_argument("--runs", nargs="+", default=RUNS, choices=RUNS)
    parser.add_argument("--devices", nargs="+", default=list(DEVICES), choices=DEVICES)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU. Install a CUDA build of it.")
    print(
        f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}. Seconds, and dB."
    )
    table("Model", "Device", *options.runs)
    for model in options.models:
        for device in options.devices:
            row(
                model, device, *(cell(run, options.zoo / model, options.work, device) for run in options.runs)
            )


if __name__ == "__main__":
    main()
