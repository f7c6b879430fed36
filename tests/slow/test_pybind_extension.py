"""An extension as the tutorials write it: torch/extension.h, pybind11 and setuptools."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import batch

SOURCE = """\
#include <torch/extension.h>

torch::Tensor d_sigmoid(torch::Tensor z) {
  auto s = torch::sigmoid(z);
  return (1 - s) * s;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("d_sigmoid", &d_sigmoid); }
"""
SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(ext_modules=[CppExtension("gates", ["gates.cpp"])], cmdclass={"build_ext": BuildExtension})
"""
SCRIPT = """\
import torch, gates
z = torch.zeros(2, 3)
slope = gates.d_sigmoid(z)
print(gates.d_sigmoid(z + 0).sum().item())
"""


@pytest.mark.timeout(900)
def test_step_from_python_into_it(old_torch, no_process_left, monkeypatch):
    monkeypatch.setenv("PATH", f"{old_torch.parent}:{os.environ['PATH']}")
    for name, text in ("gates.cpp", SOURCE), ("setup.py", SETUP), ("main.py", SCRIPT):
        Path(name).write_text(text)
    subprocess.run([old_torch, "setup.py", "build_ext", "--inplace"], check=True)
    commands = ("c", "step", "bt", "p z", "next", "p s", "finish", "break gates.cpp:5", "continue")
    result = batch(old_torch, "main.py", *commands, breaks=["main.py:3"])
    assert "d_sigmoid at gates.cpp:4" in result["step"]
    assert result["bt"].endswith("main.py:3")
    assert result["p z"].startswith("float32 [2, 3] cpu  min 0 max 0")
    assert result["p s"].startswith("float32 [2, 3] cpu  min 0.5 max 0.5")
    assert "Returned: float32 [2, 3] cpu  min 0.25 max 0.25" in result["finish"]
    assert result["continue"].startswith("Breakpoint 2, d_sigmoid at gates.cpp:5")
    assert result["#"] == "1.5"
