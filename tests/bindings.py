"""NVIDIA's real TensorRT bindings, which .ci/bindings installs, under the stand-ins that complete them."""

import os
import sys
from pathlib import Path

import pytest

_LAST_PYTHON = {"8.6.1": (3, 11), "10.3.0": (3, 12), "10.16.1.11": (3, 13), "11.4.0.106": (3, 14)}
VERSIONS = tuple(_LAST_PYTHON)
WEAKLY_TYPED = VERSIONS[:3]
STANDINS = Path(__file__).parent / "runtime" / "standins"


def search_path(version):
    """The folders from which `import tensorrt` and `import pycuda` give this version."""
    folder = os.environ.get("TRTQ_TEST_BINDINGS")
    if not folder:
        pytest.skip("needs NVIDIA's bindings: run `.ci/bindings FOLDER` and set TRTQ_TEST_BINDINGS=FOLDER")
    if sys.version_info[:2] > _LAST_PYTHON[version]:
        pytest.skip(f"NVIDIA has no TensorRT {version} for this Python; .ci/run runs this test on Python 3.8")
    return [str(STANDINS), str(Path(folder, version))]
