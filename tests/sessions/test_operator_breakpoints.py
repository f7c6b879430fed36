"""Stopping at operators and autograd nodes, on any wheel and with no compiler."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PROGRAMS, Piped, at, batch, line_of, session

TRAINING = PROGRAMS / "training.py"
KINDS = PROGRAMS / "argument_kinds.py"


@pytest.fixture(autouse=True)
def _no_compiler(monkeypatch):
    monkeypatch.setenv("TORCHDBG_CXX", "no-such-compiler")


@pytest.fixture(params=[pytest.param("old_torch", marks=pytest.mark.slow), "new_torch"])
def each_torch(request):
    return request.getfixturevalue(request.param)


def test_arguments_have_their_schema_names(each_torch):
    names = "aten::view torch.full F.gelu torch.stack"
    breaks = [f"break {name}" for name in names.split()]
    commands = (*breaks, *["c"] * 4)
    result = batch(each_torch, KINDS, "continue", *commands, breaks=[at(KINDS, "ready =")])
    stops = [re.sub(r"  min .*", "", each) for each in result.replies("c")]
    assert stops[0].splitlines()[0].endswith(f"aten::view, called at {at(KINDS, 'x.view')}")
    assert stops[0].endswith("  self = float32 [3, 3] cpu\n  size = [9, -1]")
    for text in ("fill_value = (1.5+2j)", "dtype = torch.complex128", "device(type='meta')"):
        assert text in stops[1]
    assert "approximate = 'tanh'" in stops[2]
    assert "[1] float32 [3, 3] cpu\n  ]\n  dim = 0" in stops[3]


def test_tensors_of_other_layouts_and_boxed_calls(each_torch):
    breaks = ["aten::clone if shape == (3, 3)", "aten::add.Scalar", "mine::shift"]
    commands = (*["c"] * 6, "bt", "p values[0]", "p by + len(values)", "p x.shape[0] * by")
    first = ("continue", *(f"break {each}" for each in breaks))
    result = batch(each_torch, KINDS, *first, *commands, breaks=[at(KINDS, "sparse.clone")])
    expected = (
        "float32 [3, 3] cpu sparse_coo  values [3]",
        "float32 [3, 3] cpu sparse_csr  values [3]",
        "qint8 [3, 3] cpu  scale 0.25 zero_point 3",
        "float32 [3, 3] meta",
        "other = 4\n  alpha = 1",
        "by = 1",
    )
    assert all(text in stop for text, stop in zip(expected, result.replies("c"), strict=True))
    assert re.match(r"#0 +C\+\+ +mine::shift +operator\n", result["bt"])
    assert result["p values[0]"].endswith("[1., 0., 0.]")
    assert (result["p by + len(values)"], result["p x.shape[0] * by"]) == ("4", "3")


def stops_of(python, location):
    """The batch size and step at each stop."""
    debugger = session("--python", python, "-b", location, TRAINING)
    found = []
    debugger.send("continue")
    while (
        debugger.expect(r"^(Breakpoint 1,|pid \d+ ended|the condition.*)")[0][1] == "Breakpoint 1,"
    ):
        found.append(debugger.ask("p (step, shape, module)"))
        debugger.send("continue")
    assert debugger.finish().status == 0
    return found


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("aten::linear if input.shape == (6, 4)", [(1, [6, 4], "layers.1.1")]),
        (
            "F.linear if module == 'layers.0' and shape[0] > 2 && dtype == float32",
            [(1, [6, 3], "layers.0"), (3, [7, 3], "layers.0")],
        ),
        ("torch.softmax if hits == 3", [(2, [2, 5], "")]),
        (
            "aten::addmm if module_type == 'Linear' and mat1.size(0) == 7 and mat2.shape[1] == 4",
            [(3, [4], "layers.0")],
        ),
        # These the debugger has to finish, since they use a variable of the script's.
        ("aten::tanh if step == 2 and self.dtype == torch.float32", [(2, [2, 4], "layers.1.0")]),
        (
            "aten::tanh if self.shape[0] == size == 6 and module.endswith('0')",
            [(1, [6, 4], "layers.1.0")],
        ),
        ("TanhBackward0 if grad.shape[0] == 7", [(3, [7, 4], "layers.1.0")]),
    ],
)
def test_conditions(new_torch, location, expected):
    texts = [f"({step}, torch.Size({shape}), {module!r})" for step, shape, module in expected]
    assert stops_of(new_torch, location) == texts


def test_false_conditions_never_reach_the_debugger(new_torch):
    Path("main.py").write_text(
        "import sys, torch\n"
        "x = torch.ones(3)\n"
        "x * x\n"
        "print('ready', flush=True); sys.stdin.readline()\n"
        "for _ in range(1000): x * x\n"
        "print('through', flush=True); sys.stdin.readline()\n"
    )
    location = "aten::mul if shape[0] == 4 or dtype == torch.int8 or module == 'a' or hits < 0"
    debugger = session("--python", new_torch, "--batch", "-b", location, "-x", "c", "main.py")
    debugger.expect("ready")
    # With the debugger frozen, a single stop would keep the script from getting through.
    debugger.process.send_signal(signal.SIGSTOP)
    try:
        debugger.send("")
        debugger.expect("through")
    finally:
        debugger.process.send_signal(signal.SIGCONT)
    assert "ran 1001 times, but its condition never held" in debugger.finish().text


def test_a_stop_in_backward_shows_the_forward_line(each_torch):
    breaks = ["SoftmaxBackward0", "HalveBackward", "aten::tanh_backward"]
    commands = ("c", "c", "step", "finish", "c", "delete")
    first = ("continue", *(f"break {each}" for each in breaks))
    result = batch(each_torch, TRAINING, *first, *commands, breaks=[at(TRAINING, "loss.backward")])
    custom, softmax, tanh = result.replies("c")
    assert f"HalveBackward was made in the forward pass at {at(TRAINING, 'Halve.apply')}" in custom
    assert softmax.startswith("Breakpoint 2, SoftmaxBackward0\n  grad = float32 [2, 5]")
    assert softmax.endswith("scores = torch.softmax(value, dim=1)")
    assert "aten::_softmax_backward_data" in result["step"]
    assert "Returned: float32 [2, 5]" in result["finish"]
    assert "aten::tanh_backward inside TanhBackward0" in tanh
    assert f":{line_of(TRAINING, '= layer(value)')} in layers.1.0 (Tanh)" in tanh
    assert result.text.endswith(subprocess.check_output([each_torch, TRAINING], text=True))


@pytest.mark.slow
def test_symbolic_sizes_are_not_taken_for_numbers(old_torch):
    Path("main.py").write_text(
        "import torch\n"
        "from torch.fx.experimental.proxy_tensor import make_fx\n"
        "make_fx(lambda x: x.view(x.shape[0] * 3, 1), tracing_mode='symbolic')(torch.ones(5, 3))\n"
    )
    result = batch(old_torch, "main.py", "c", breaks=["aten::view if size[1] == 1"])
    assert "self = float32 [?] meta" in result["c"]
    assert "size = [<symbolic, 15 in this example>, 1]" in result["c"]


def test_a_function_breakpoint_has_its_operators_arguments(new_torch):
    commands = ("c", "info args", "p weight.shape", "p self.in_features", "info operators")
    location = "at::native::linear if input.shape[0] == 6"
    result = batch(new_torch, TRAINING, *commands, breaks=[location])
    assert result["info args"].startswith("input = float32 [6, 3] cpu")
    assert result["p weight.shape"] == "torch.Size([4, 3])"
    assert result["p self.in_features"].startswith("3\n(from Linear.forward")
    assert result["info operators"].startswith("aten::linear(input=float32[6, 3], weight=")


def test_in_a_running_process(new_torch):
    Path("serve.py").write_text(
        "import sys, torch\n"
        "print('ready', flush=True)\n"
        "for line in sys.stdin:\n"
        "    print('sum', torch.ones(int(line)).sum().item(), flush=True)\n"
    )
    target = Piped(new_torch, "serve.py")
    try:
        target.expect("ready")
        for size in (3, 5):
            debugger = session(
                "--pid", target.pid, "-b", f"aten::sum.default if shape == ({size},)"
            )
            debugger.expect("Breakpoint 1 at")
            target.send(f"{size}" if size == 3 else f"2\n{size}")
            stop = debugger.ask("continue")
            assert "aten::sum, called at serve.py:4" in stop
            assert f"self = float32 [{size}]" in stop
            assert debugger.ask("step").startswith("at::native::sum ")
            assert f"value {size}.0" in debugger.ask("finish")
            assert debugger.finish().status == 0
            target.expect(f"sum {size}.0")
        assert target.finish().status == 0
    finally:
        target.process.kill()


def test_names_that_are_wrong(new_torch):
    wrong = {
        "aten::mull": "no operator aten::mull. Did you mean aten::mul",
        "aten::mul.Tensr": "Its overloads are aten::mul.",
        "torch.softmx": "Did you mean aten::softmax",
        "SoftmaxBackward7": "Did you mean SoftmaxBackward0",
        "MulBackward": "a node for each overload: MulBackward0, MulBackward1",
        "aten::size": "only reads a tensor's metadata",
        "aten::mul if shape ==": "not a Python expression",
    }
    commands = [f"break {each}" for each in wrong]
    result = batch(new_torch, TRAINING, *commands, "break F.interpolate", "info breakpoints")
    assert all(text in result[f"break {name}"] for name, text in wrong.items())
    assert re.fullmatch(r"1 +torch/nn/functional.py:\d+ .*", result["info breakpoints"])
    assert result.status == 1
