"""A real DEBUG=1 build of Debian's PyTorch 2.6.0. The first run takes hours, and needs root."""

import contextlib
import re
import shlex
from pathlib import Path

import pytest

import harness
from dap_client import Editor
from harness import EXAMPLE

pytestmark = pytest.mark.timeout(12 * 3600)

INPUT = "float32 [1, 32, 16] cpu  min 0.00"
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
    commands = ["continue", "p _input", "bt", "until 1469", "step", "p input", "p params[0]"]
    done = harness.batch(debug_python, EXAMPLE, *commands, breaks=["RNN.cpp:1462"], program=THERE)
    assert done.status == 0
    assert "compiling" not in done.text
    assert "at::native::lstm at RNN.cpp:1462" in done["continue"]
    assert done["p _input"].startswith(INPUT)
    shown = re.findall(r"#\d +\S+ +(\S+)", done["bt"])
    assert shown == ["at::native::lstm", "LSTM.forward", "<module>"]
    assert "lstm_mkldnn at" in done["step"]
    assert done["p input"] == done["p _input"]
    assert done["p params[0]"].startswith("float32 [128, 16]")


def test_an_editor_steps_into_another_file(debug_python):
    with contextlib.closing(Editor(program=THERE)) as editor:
        editor.begin("launch", program=EXAMPLE, python=debug_python)
        file = Path(debug_python).parents[2] / "pytorch/aten/src/ATen/native/RNN.cpp"
        lines = [{"line": 1462}, {"line": 1469}]
        editor.ask("setBreakpoints", source={"path": str(file)}, breakpoints=lines)
        editor.go("configurationDone")
        assert (editor.top["source"]["path"], editor.top["line"]) == (str(file), 1462)
        given = editor.scope()["_input"]["value"]
        assert given.startswith(INPUT)
        editor.go("continue")
        editor.go("stepIn")
        assert editor.top["source"]["path"].endswith("/mkldnn/RNN.cpp")
        assert editor.scope()["input"]["value"] == given
        editor.ask("setBreakpoints", source={"path": str(file)}, breakpoints=[])
        assert editor.run_to_end() == 0
