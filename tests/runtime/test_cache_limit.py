import os
import subprocess
import sys
from pathlib import Path

import pytest

from trtq import cache
from trtq.runtime.errors import InputError


def stored(name, used):
    """A file of 1,000 bytes, written long ago and last read at `used`."""
    path = Path(os.environ["TRTQ_CACHE"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(1000))
    os.utime(path, (used, 0))
    return path


def test_what_was_used_longest_ago_goes_and_nothing_of_anothers(monkeypatch):
    monkeypatch.setenv("TRTQ_CACHE_GB", "0.0000025")
    key = cache.digest()
    export, recipe = stored(f"exports/{key}/model.onnx", 1), stored(f"recipes/{key}.pt", 2)
    recent = [stored(f"samples-1/{key}", 3), stored(f"device/engines/{key}.engine", 4)]
    foreign = [stored("exports/mine.onnx", 0), stored(f"blobs/{key}", 0)]
    cache.folder("jobs")
    assert all(path.exists() for path in recent + foreign)
    assert not recipe.exists()
    assert list(export.parent.parent.iterdir()) == foreign[:1]


@pytest.mark.parametrize("kind", ["headroom", "references", "sources", "timings"])
def test_each_kind_of_work_is_trimmed(monkeypatch, kind):
    monkeypatch.setenv("TRTQ_CACHE_GB", "0")
    path = stored(f"{kind}/{cache.digest()}.pt", 0)
    cache.folder(kind)
    assert not path.exists()


def test_what_a_killed_command_left_is_trimmed(monkeypatch):
    monkeypatch.setenv("TRTQ_CACHE_GB", "0")
    killed = (
        "import os; from trtq import cache\n"
        "with cache.scratch() as folder: (folder / 'model.onnx').write_text('weights'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed], check=True)
    (left,) = Path(os.environ["TRTQ_CACHE"], "jobs").iterdir()
    cache.folder("jobs")
    assert not left.exists()


def test_nothing_goes_while_a_command_runs(monkeypatch):
    monkeypatch.setenv("TRTQ_CACHE_GB", "0")
    cache.folder("recipes")
    needed = stored(f"recipes/{cache.digest()}.pt", 0)
    cache.folder("recipes")
    subprocess.run([sys.executable, "-c", "from trtq import cache; cache.folder('jobs')"], check=True)
    assert needed.exists()


@pytest.mark.parametrize("size", ["10GB", "-1", "nan"])
def test_a_size_that_is_no_number(monkeypatch, size):
    monkeypatch.setenv("TRTQ_CACHE_GB", size)
    with pytest.raises(InputError, match="TRTQ_CACHE_GB"):
        cache.folder("jobs")
