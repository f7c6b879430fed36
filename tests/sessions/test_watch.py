"""`watch`: stopping when a tensor's elements change."""

from pathlib import Path

import pytest

from harness import at, batch

SCRIPT = """\
import torch
x = torch.zeros(4, 50)
other = torch.zeros(4, 50)
begun = True
other.add_(1)
x[1, 2] = 5
x.t()[7].sub_(1)
x.numpy()[3, 7] = float("nan")
y = x + 1
x[0].zero_()
del x
for _ in range(50):
    x = torch.full((4, 50), 9.0).mul_(2)
print("end")
"""


@pytest.fixture
def script():
    Path("main.py").write_text(SCRIPT)
    return "main.py"


def watch(python, script, *commands):
    return batch(python, script, "continue", *commands, breaks=[at(script, "begun")])


def test_an_element_stops_at_the_instruction_whoever_writes(new_torch, script):
    result = watch(new_torch, script, "watch x[3, 7]", "c", "bt", "c", "c")
    operator, numpy, end = result.replies("c")
    assert operator.startswith("Watch 2: x[3, 7] changed from 0.0 to -1.0\nWritten by aten::sub_")
    assert "at::native::add_kernel" in operator
    assert operator.endswith("x.t()[7].sub_(1)")
    assert "main.py:7" in result["bt"]
    assert "changed from -1.0 to nan\nWritten by FLOAT_setitem" in numpy
    assert "main.py:8" in numpy
    assert end == "watch 2 has ended: the memory of x[3, 7] was freed or moved\nend"


def test_a_whole_tensor_stops_after_each_operator_that_writes(old_torch, script):
    result = watch(old_torch, script, "watch x", *["c"] * 5)
    assigned, subtracted, numpy, zeroed, end = result.replies("c")
    assert assigned.startswith("Watch 2: x[1, 2] changed from 0.0 to 5.0\nWritten by aten::")
    assert assigned.endswith("x[1, 2] = 5")
    assert "x[0, 7] changed from 0.0 to -1.0, and 3 more\nWritten by aten::sub_" in subtracted
    assert "x[3, 7] changed from -1.0 to nan\nIt was written outside every operator" in numpy
    assert "x[0, 7] changed from -1.0 to 0.0\n" in zeroed
    assert end.startswith("watch 2 has ended")


def test_a_slice_ignores_what_lies_between_its_elements(new_torch, script):
    result = watch(new_torch, script, "watch x[:, 3]", "watch x[0, 0]", "c")
    assert "Watch" not in result["c"]
    assert result["c"].count("has ended") == 2


def test_an_argument_at_an_operator_stop(new_torch, script):
    result = batch(new_torch, script, "c", "watch self[2, 2]", "continue", breaks=["aten::add_"])
    assert result["continue"].startswith("Watch 2: self[2, 2] changed from 0.0 to 1.0")


def test_what_cannot_be_watched(new_torch, script):
    wrong = {
        "watch": "use `watch EXPRESSION`",
        "watch x.shape": "is not a dense tensor",
        "watch x[:0]": "it is empty",
        "watch x.to('meta')": "meta tensors have no data",
        "watch x.numpy()": "too few debug registers",
    }
    result = watch(new_torch, script, *wrong, "info breakpoints")
    assert all(text in result[command] for command, text in wrong.items())
    assert len(result["info breakpoints"].splitlines()) == 1
