import json
import sys

import pytest

from torchdbg.errors import TorchdbgError
from torchdbg.values.cpython import PythonLayout
from torchdbg.values.tensors import TorchLayout
from values.target import probed, run_probe


def test_python_layout_is_the_same_in_every_process(python_target):
    expected = probed(python_target.python, "python", "-I")
    for options in ["-I"], ["-I", "-X", "dev"], ["-OO"]:  # Dev mode has another allocator.
        result = run_probe(python_target.python, "python", *options)
        assert json.loads(result.stdout) == expected


@pytest.mark.parametrize(
    ("probe", "prelude", "message"),
    [
        ("torch", "import sys; sys.modules['torch'] = None", "cannot import torch"),
        ("torch", "import sys; sys.modules['torch'] = sys", "cannot work out how torch"),
        ("python", "import os; os.pread = lambda *_: b''", "cannot work out how Python"),
    ],
)
def test_a_failed_probe_says_so_in_one_line(probe, prelude, message):
    result = run_probe(sys.executable, probe, prelude=prelude)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (1, "")
    assert message in line


@pytest.mark.parametrize("layout", [PythonLayout, TorchLayout])
def test_a_stale_layout_is_refused(layout):
    with pytest.raises(TorchdbgError, match="layout"):
        layout.from_json({"size": 16})
