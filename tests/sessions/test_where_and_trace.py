"""`torchdbg where` and `torchdbg trace`."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import EXAMPLE, PROGRAMS, TORCHDBG, batch, line_of, run

TRAINING = PROGRAMS / "training.py"


def as_json(command, python, *words):
    done = subprocess.run(
        [TORCHDBG, command, "--json", "--python", python, *words], capture_output=True, text=True
    )
    print(done.stderr)
    answer = json.loads(done.stdout)
    assert answer["format"] == 1
    return answer


def test_where_gives_lines_that_the_source_bears_out(old_torch, source):
    (found,) = as_json("where", old_torch, "aten::mul.Tensor")["operators"]
    assert found["schema"] == "aten::mul.Tensor(Tensor self, Tensor other) -> Tensor"
    kernels = {key: each for each in found["kernels"] for key in each["keys"]}

    def text_at(site):
        return (source / site["file"]).read_text().split("\n")[site["line"] - 1]

    assert "TORCH_IMPL_FUNC(mul_out)" in text_at(kernels["CPU"]["site"])
    assert "void mul_kernel(" in text_at(kernels["CPU"]["cpu_kernels"][0])
    assert "Tensor mul_sparse(" in text_at(kernels["SparseCPU"]["site"])
    assert kernels["Autograd"]["site"]["function"] == "torch::autograd::VariableType::mul_Tensor"
    assert kernels["Named"]["kind"] == "fallthrough"
    derivative = found["derivative"]
    assert derivative["node"] == "MulBackward0"
    assert "mul.Tensor(" in Path(derivative["file"]).read_text().split("\n")[derivative["line"] - 1]


def test_where_needs_no_source_and_takes_any_name(new_torch):
    text = run("where", "--python", new_torch, "F.linear").text
    assert re.search(
        r"CompositeImplicitAutograd +at::native::linear +aten/src/ATen/native/Linear.cpp\n", text
    )
    assert "that of the operators that it calls" in text
    node = run("where", "--python", new_torch, "SoftmaxBackward0").text
    assert node.startswith("aten::_softmax(")
    assert "self: _softmax_backward_data(grad" in node
    result = batch(new_torch, TRAINING, "where mul.Scalar", "where")
    assert result["where mul.Scalar"].startswith("aten::mul.Scalar(")
    assert "has not started" in result["where"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("aten::softmx", "Did you mean aten::softmax"),
        ("mine::op", "not one of the operators"),
        ("a b", "no operator a b"),
    ],
)
def test_where_with_a_wrong_name(new_torch, name, message):
    result = run("where", "--python", new_torch, name)
    assert (result.status, message in result.text) == (1, True)


def calls(tree):
    for call in tree["calls"]:
        yield call
        yield from calls(call)


@pytest.mark.parametrize("python", ["old_torch", "new_torch"])
def test_trace_as_json(python, request):
    trace = as_json("trace", request.getfixturevalue(python), TRAINING)
    assert (trace["complete"], trace["status"]) == (True, 0)
    lines = [each for each in trace["lines"] if each["module"] == "layers.1.1"]
    forward = [each for each in lines if not each["backward"]]
    assert {each["line"] for each in lines} == {line_of(TRAINING, "= layer(value)")}
    assert [each["calls"][0]["arguments"]["input"]["shape"][0] for each in forward] == [2, 6, 2, 7]
    (linear,) = forward[0]["calls"]
    assert linear["results"] == [{"dtype": "float32", "shape": [2, 5], "device": "cpu"}]
    assert linear["kernel"]["function"] == "at::native::linear"
    assert [each["operator"] for each in linear["calls"]] == ["aten::t", "aten::addmm"]
    assert lines[1]["calls"][0]["operator"] == "AddmmBackward0"
    every = [call for line in trace["lines"] for call in calls(line)]
    product = next(each for each in every if each["operator"] == "aten::mul.Tensor")
    assert product["kernel"]["function"] == "at::native::structured_mul_out::impl"
    assert product["kernel"]["file"].endswith("native/BinaryOps.cpp")
    assert [each["function"] for each in product["cpu_kernels"]] == ["at::native::mul_kernel"]


@pytest.mark.slow
def test_trace_as_text_shows_which_backend_ran(new_torch):
    fused = run("trace", "--python", new_torch, EXAMPLE).text
    assert "torch and NumPy agree" in fused
    assert re.search(
        r"lstm_test.py:\d+ in LSTM  output, .*\n  aten::lstm.input\(input=float32\[1, 32, 16\]",
        fused,
    )
    assert "at::native::mkldnn_rnn_layer" in fused
    cells = run("trace", "--depth", "2", "--python", new_torch, EXAMPLE, "--no-onednn").text
    assert "mkldnn" not in cells
    assert "    32 times:\n      aten::linear(" in cells
    assert "aten::addmm" not in cells


@pytest.mark.slow
def test_trace_takes_in_workers_odd_text_and_a_crash(new_torch):
    script = Path('a "b\\\x1b\u00e9.py')
    script.write_text(
        "import os, torch\n"
        "torch.ones(2).to_sparse().mul(float('nan'))\n"
        "list(torch.utils.data.DataLoader([torch.ones(3)], num_workers=1))\n"
        "torch.ones(1, requires_grad=True).register_hook(print)\n"
        "torch.library.define('mine::die', '(Tensor x) -> Tensor')\n"
        "torch.library.impl('mine::die', 'cpu', lambda x: os.kill(os.getpid(), 9))\n"
        "torch.ops.mine.die(torch.ones(4))\n"
    )
    trace = as_json("trace", new_torch, script)
    assert trace["status"] == 137
    assert Path(trace["lines"][0]["file"]).name == script.name
    assert trace["lines"][0]["calls"][-1]["kernel"]["function"] == "at::native::mul_sparse"
    workers = [each for each in trace["lines"] if each["pid"] != trace["pid"]]
    assert "aten::stack.out" in [call["operator"] for line in workers for call in line["calls"]]
    last = [each for each in trace["lines"] if each["pid"] == trace["pid"]][-1]["calls"][-1]
    assert (last["operator"], last["results"]) == ("mine::die", None)
    assert "\x1b" not in run("trace", "--python", new_torch, script).text


def test_trace_says_when_it_is_partial_and_keeps_a_file_from_harm(new_torch):
    result = run("trace", "--limit", "5", "-o", "out.json", "--python", new_torch, TRAINING)
    assert "loss" in result.text
    assert "stops after 5 calls" in result.text
    saved = Path("out.json").read_text()
    assert json.loads(saved)["complete"] is False
    assert run("trace", "-o", "out.json", "--python", new_torch, "missing.py").status == 2
    assert Path("out.json").read_text() == saved
    refused = run("trace", "-o", "no/folder.txt", "--python", new_torch, TRAINING)
    assert (refused.status, "loss" in refused.text) == (1, False)
