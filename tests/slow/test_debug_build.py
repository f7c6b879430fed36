"""A real DEBUG=1 build of Debian's PyTorch 2.6.0. The first run takes hours, and needs root."""

import re
import shlex

import pytest

import harness
from harness import EXAMPLE

pytestmark = pytest.mark.timeout(12 * 3600)

THERE = (harness.ROOT / "scripts" / "in-debian", "torchdbg")


@pytest.fixture(scope="module")
def debug_python():
    built = harness.run("build", "debian", program=THERE)
    assert built.status == 0, built
    assert "stopped in at::native::lstm at RNN.cpp" in built.text
    return shlex.split(built.text.splitlines()[-1])[3]


def test_doctor_sees_the_debug_info(debug_python):
    checked = harness.run("doctor", "--python", debug_python, program=THERE)
    assert checked.status == 0
    assert "with debug info and gdb's index" in checked.text
    assert re.search(r"ok +source", checked.text)


def test_the_prompt_steps_into_another_file(debug_python):
    commands = ["continue", "p _input", "bt", "until 1465", "step", "p input", "info locals"]
    done = harness.batch(debug_python, EXAMPLE, *commands, breaks=["RNN.cpp:1462"], program=THERE)
    assert done.status == 0
    assert "compiling" not in done.text
    assert "at::native::lstm at RNN.cpp:1462" in done["continue"]
    assert done["p _input"].startswith("float32 [1, 32, 16] cpu  min 0.00")
    assert re.findall(r"#\d +\S+ +(\S+)", done["bt"]) == [
        "at::native::lstm",
        "LSTM.forward",
        "<module>",
    ]
