"""The interpreters that tests debug. `scripts/test` makes them."""

import os
from pathlib import Path

import pytest

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
HOME = Path(os.environ.get("TORCHDBG_DEV") or _CACHE / "torchdbg-dev")

TORCHVISION = "torchvision"
OLD_TORCH = "torch2.6.0-py3.11"
OLD_TORCH_NEW_PYTHON = "torch2.6.0-py3.12"
NEW_TORCH = "torch2.13.0-py3.11"
CONDA_TORCH = "torch2.6.0-conda"
TRANSFORMERS = "transformers"


def python(name):
    path = HOME / name / "bin" / "python"
    if not path.exists():
        script = "slow" if name in (CONDA_TORCH, TORCHVISION, TRANSFORMERS) else "test"
        pytest.fail(f"{path} is missing; scripts/{script} makes it")
    return path
