"""`step` from Python into operators, their nested operators and their kernels."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PROGRAMS, at, batch, line_of, session

SEVEN = PROGRAMS / "seven_operators.py"
# The Python line, the implementation and its file, and a tensor by its name in the schema.
OPERATORS = [
    ("product =", "structured_mul_out::impl", "BinaryOps.cpp", "other", [2, 3]),
    ("projected =", "linear", "Linear.cpp", "weight", [5, 3]),
    ("weights =", "softmax", "SoftMax.cpp", "self", [2, 5]),
    ("features =", "conv2d_symint", "Convolution.cpp", "weight", [4, 2, 3, 3]),
    ("normal =", "layer_norm_symint", "layer_norm.cpp", "input", [2, 5]),
    ("rows =", "embedding_symint", "Embedding.cpp", "weight", [5, 3]),
    ("joined =", "structured_cat_out_cpu::impl", "TensorShape.cpp", "tensors[2]", [5, 3]),
]


@pytest.fixture(scope="module")
def plain_output(old_torch):
    return subprocess.check_output([old_torch, SEVEN], text=True)


@pytest.mark.parametrize(
    ("line", "function", "file", "name", "shape"),
    [OPERATORS[0], *(pytest.param(*each, marks=pytest.mark.slow) for each in OPERATORS[1:])],
)
def test_lands_on_the_implementations_first_line(
    old_torch, source, plain_output, line, function, file, name, shape
):
    commands = ("c", "step", "info args", "bt", f"p {name}", "finish")
    result = batch(old_torch, SEVEN, *commands, breaks=[at(SEVEN, line)])
    number = int(re.search(rf"^at::native::{function} at {file}:(\d+)$", result["step"], re.M)[1])
    text = (source / "aten/src/ATen/native" / file).read_text().split("\n")
    # No statement stands between the function's opening brace and that line.
    assert ";" not in "".join(text[: number - 1]).rpartition("{")[2]
    assert f"float32 {shape} cpu" in result["info args"]
    assert f"float32 {shape} cpu" in result[commands[4]]
    assert re.search(rf"py +<module> +\S*:{line_of(SEVEN, line)}$", result["bt"])
    assert re.search(r"\.py:\d+\n.*\nReturned: float32 \[", result["finish"])
    assert result.text.endswith(plain_output)


@pytest.mark.slow
def test_goes_on_into_the_kernel_and_comes_back(old_torch, source):
    commands = ("c", "step", "s", "bt", "p self", "p iter", "p iter.input(1)", "finish", "fin")
    result = batch(old_torch, SEVEN, *commands, breaks=[at(SEVEN, "product =")])
    assert "aten::mul.Tensor(self=float32[2, 3], other=float32[2, 3])" in result["step"]
    assert re.search(r"^at::native::mul_kernel at BinaryOpsKernel.cpp:\d+", result["s"], re.M)
    frames = re.findall(r"^#\d+ +\S+ +(\S+)", result["bt"], re.M)
    assert frames == ["at::native::mul_kernel", "at::native::structured_mul_out::impl", "<module>"]
    assert "min 2 max 2" in result["p self"]
    assert "input(0): float32 [2, 3] cpu  min 2 max 2" in result["p iter"]
    assert result["p iter.input(1)"].startswith("float32 [2, 3] cpu  min 4 max 4")
    assert result["finish"].startswith("at::native::structured_mul_out::impl at BinaryOps.cpp")
    assert "Returned: float32 [2, 3] cpu  min 8 max 8" in result["fin"]

    steps = batch(old_torch, SEVEN, "c", "step 12", breaks=[at(SEVEN, "product =")])
    assert "return a * b;" in steps["step 12"]


@pytest.mark.slow
def test_goes_on_into_nested_operators(old_torch, source):
    further = batch(old_torch, SEVEN, "c", "step 14", breaks=[at(SEVEN, "weights =")])
    assert "aten::_softmax(self=float32[2, 5], dim=1, half_to_float=False)" in further["step 14"]
    assert "structured_softmax_cpu_out::impl at SoftMax.cpp" in further["step 14"]
    assert ".h:" not in further["step 14"]


def test_without_source_it_stops_at_each_entry(new_torch, monkeypatch):
    monkeypatch.setenv("TORCHDBG_CXX", "no-such-compiler")
    commands = [c for *_, name, _ in OPERATORS for c in ("c", "step", f"p {name}")]
    result = batch(new_torch, SEVEN, *commands, breaks=[at(SEVEN, each[0]) for each in OPERATORS])
    replies = re.findall(r"\(torchdbg\) p .*\n(.*)", result.text)
    for step, printed, wanted in zip(result.replies("step"), replies, OPERATORS, strict=True):
        assert step.startswith(f"at::native::{wanted[1]} (libtorch_cpu.so)\n")
        assert "torchdbg source fetch" in step
        assert printed.startswith(f"float32 {wanted[4]} cpu")


def test_each_step_takes_the_lines_next_operator(new_torch):
    commands = ("c", "step", "finish", "s", "s", "fin", "step 1", "step 2", "return", "s 1")
    result = batch(new_torch, SEVEN, *commands, breaks=[at(SEVEN, "twice =")])
    assert result["step"].startswith("at::native::softmax ")
    assert "(the result of aten::softmax.int)" in result["finish"]
    implementation, kernel = result.replies("s")
    assert "other = int64 [] cpu  value 3" in implementation
    assert kernel.startswith("at::native::mul_kernel ")
    assert "Returned: float32 [2, 5]" in result["fin"]
    assert "entered = own(x * y)" in result["step 1"]
    assert result["s 1"].startswith(f"own at {SEVEN}")


def test_passes_over_imports_and_stops_at_an_operator_of_the_scripts(new_torch):
    Path("site-packages").mkdir()
    Path("site-packages/made.py").write_text("import torch\nconstant = torch.ones(2) * 2\n")
    Path("main.py").write_text(
        "import sys, torch\n"
        "torch.library.define('mine::double', '(Tensor values) -> Tensor')\n"
        "def double(values):\n"
        "    return values * 2\n"
        "torch.library.impl('mine::double', 'cpu', double); sys.path.append('site-packages')\n"
        "import made\n"
        "result = torch.ops.mine.double(made.constant)\n"
    )
    result = batch(new_torch, "main.py", "c", "step", "s", "s 1", breaks=["main.py:6"])
    assert "7  result =" in result["step"]
    assert result["s"].startswith("mine::double, called at main.py:7")
    assert "values = float32 [2]" in result["s"]
    assert result["s 1"].startswith("double at main.py:4")


def test_interrupting_the_compile_stops_at_the_entry(old_torch, source, tmp_path, monkeypatch):
    compiler = tmp_path / "stuck-g++"
    stall = f'case " $* " in *" -S "*) exec cat {tmp_path}/gate;; esac'
    compiler.write_text(f'#!/bin/sh\n{stall}\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    subprocess.run(["mkfifo", tmp_path / "gate"], check=True)
    monkeypatch.setenv("TORCHDBG_CXX", str(compiler))
    debugger = session("--python", old_torch, "-b", at(SEVEN, "rows ="), "-x", "c", SEVEN)
    debugger.send("step")
    debugger.expect("compiling aten/src/ATen/native/Embedding.cpp")
    with open(tmp_path / "gate", "w"):
        debugger.process.send_signal(signal.SIGINT)
        _, seen = debugger.expect("the compile was interrupted")
    assert "at::native::embedding_symint (libtorch_cpu.so)" in seen
    assert "float32 [5, 3]" in debugger.ask("p weight")
    debugger.send("continue")
    assert debugger.finish().status == 0
