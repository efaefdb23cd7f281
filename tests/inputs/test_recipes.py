"""Runs the code blocks of docs/recipes.md as they are written, on small models under the recipes' names."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from tests import graphs
from tests.inputs.support import WORDS, save_tokenizer
from trtq import DeviceError
from trtq.cli import main
from trtq.runtime.choice import choose_backend

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text(encoding="utf-8")
DETECTOR, CLASSIFIER, MODULE = re.findall(r"(?s)```\w+\n(.*?)```", PAGE)


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def default_backend():
    try:
        choose_backend(None)
    except DeviceError as error:  # a GPU, and no TensorRT
        pytest.skip(str(error))


def run(commands):
    for command in commands.splitlines():
        result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_a_detector_and_a_folder_of_photos(default_backend):
    net = graphs.Net()
    x = net.op("Relu", net.conv(net.input("images", [1, 3, 32, 32]), 3, 16, stride=2))
    x = net.op("Sigmoid", net.op("Reshape", net.conv(x, 16, 7, stride=2), net.ints(1, 7, 64)))
    onnx.save(net.model(net.op("Mul", x, net.constant([[[640]] * 4 + [[1]] * 3]))), "detector.onnx")
    Path("photos").mkdir()
    for index in range(16):
        Image.fromarray(net.random.integers(0, 256, (30, 40 + index, 3), np.uint8)).save(
            f"photos/{index}.JPG"
        )
    run(DETECTOR)
    report = json.loads(Path("detector/report.json").read_text())
    assert report["met"] is True
    assert report["error"] < 0.2


def test_a_hugging_face_classifier_and_a_tsv_file():
    transformers = pytest.importorskip("transformers")
    # A folder of the model's name is taken in place of the hub's.
    folder = Path(re.search(r"hf:(\S+)", CLASSIFIER)[1])
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS), dim=64, hidden_dim=128, n_heads=2, n_layers=1
    )
    module = transformers.DistilBertForSequenceClassification(config).eval()
    module.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(save_tokenizer(folder))
    texts = [f"{'good ' * (1 + index % 4)}{'bad ' * (index // 4)}film" for index in range(16)]
    Path("reviews.tsv").write_text("sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    run(CLASSIFIER)
    encoded = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
    feeds = {name: encoded[name] for name in ("input_ids", "attention_mask")}
    [logits] = graphs.run("sentiment.onnx", {name: value.numpy() for name, value in feeds.items()})
    assert graphs.decibels(module(**feeds).logits.detach().numpy(), logits) > 14


def test_a_pytorch_module(default_backend):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8 * 36, 4)
    model, photos = torch.nn.Sequential(*layers), torch.randn(40, 3, 8, 8)
    names = {"model": model, "dataset": torch.utils.data.TensorDataset(photos, torch.arange(40) % 4)}
    exec(MODULE, names)
    assert names["report"]["met"] is True
    [scores] = graphs.run("classifier/model.onnx", {"input": photos.numpy()})
    assert graphs.decibels(model(photos).detach().numpy(), scores) > 14
