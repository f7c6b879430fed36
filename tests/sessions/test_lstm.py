"""The product's main job: stepping through RNN.cpp under the example."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import environments
from harness import EXAMPLE, PROGRAMS, at, batch, line_of

CALLS = PROGRAMS / "lstm_calls.py"
CALL_LINE = line_of(EXAMPLE, "= model(input_data")


@pytest.fixture(
    params=[
        environments.OLD_TORCH,
        pytest.param(environments.OLD_TORCH_NEW_PYTHON, marks=pytest.mark.slow),
    ]
)
def each_python(request):
    """The second environment compiles RNN.cpp anew."""
    return environments.python(request.param)


def plain_output(python, *arguments):
    return subprocess.check_output([python, *arguments], text=True)


def check_stack(stack):
    lines = stack.splitlines()
    assert len(lines) <= 8
    frames = [line.split()[1:] for line in lines if line.startswith("#")]
    assert [each[:2] for each in frames] == [
        ["C++", "at::native::lstm"],
        ["py", "LSTM.forward"],
        ["py", "<module>"],
    ]
    assert frames[2][2].endswith(f"lstm_test.py:{CALL_LINE}")
    assert "aten::lstm.input" in lines[1]
    assert "Module.__call__, 2 frames" in lines[3]


def test_stops_at_a_line_and_steps(old_torch, source):
    result = batch(
        old_torch,
        EXAMPLE,
        f"tbreak {EXAMPLE}:{CALL_LINE}",
        "continue",
        "!np.save('python.npy', input_data.numpy())",
        "c",
        *("bt", "bt -a", "p _input", "save _input native.npy", "p num_layers", "p hx", "list"),
        *("step", "where", "finish", "next"),
        breaks=["RNN.cpp:1462"],
    )
    assert result.status == 0
    assert "3 files are called RNN.cpp; this is native/RNN.cpp" in result.text
    assert result["c"].startswith("Breakpoint 1, at::native::lstm at RNN.cpp:1462\n")
    assert "if (use_mkldnn(_input, _params, hx))" in result["c"]
    check_stack(result["bt"])
    assert "_PyEval_EvalFrameDefault" in result["bt -a"]
    assert "Module._call_impl" in result["bt -a"]

    expected = np.load("python.npy")
    np.testing.assert_array_equal(np.load("native.npy"), expected)
    assert result["p _input"] == (
        f"float32 [1, 32, 16] cpu  min {expected.min():.4g} max {expected.max():.4g} "
        f"mean {expected.mean():.4g}  nan 0 inf 0"
    )
    assert result["p num_layers"] == "2"
    assert result["p hx"].count("float32 [2, 1, 32]") == 2
    assert re.search(r"^\*> 1462 ", result["list"], re.MULTILINE)

    assert result["step"].startswith("at::native::use_mkldnn at RNN.cpp:88")
    assert re.search(r"#1 +C\+\+ +at::native::lstm +RNN.cpp:1462", result["where"])
    assert result["finish"].startswith("at::native::lstm at RNN.cpp:1462")
    assert result["finish"].endswith("Returned: true")
    assert result["next"].split()[0] == "1463"
    assert result["#"] + "\n" == plain_output(old_torch, EXAMPLE)


def test_gates_equal_numpy(old_torch, source):
    names = ["weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"]
    result = batch(
        old_torch,
        EXAMPLE,
        *(
            "continue",
            "p gates",
            "save gates gates.npy",
            "p gates[0, :4]",
            "p/v gates",
            "p/a gates",
        ),
        *(f"save self.{name} {name}.npy" for name in names),
        *("save input_data x.npy", "save h0 h0.npy", "p ingate", "p cy.size(0)"),
        *("delete", "break 744", "c", "p gates", "until 750", "p forgetgate", "finish"),
        breaks=["RNN.cpp:746"],
        arguments=["--no-onednn"],
    )
    assert result.status == 0
    assert result["continue"].startswith("Breakpoint 1, at::native::LSTMCell::operator() at")
    w_ih, w_hh, b_ih, b_hh = (np.load(f"{name}.npy") for name in names)
    expected = np.load("x.npy")[:, 0] @ w_ih.T + b_ih + np.load("h0.npy")[0] @ w_hh.T + b_hh
    np.testing.assert_allclose(np.load("gates.npy"), expected, atol=1e-6)

    def printed(reply):
        return [
            float(each) for each in re.findall(r"-?\d+\.\d*(?:e-?\d+)?", reply.split("\n", 1)[1])
        ]

    assert result["p gates"].startswith("float32 [1, 128] cpu")
    np.testing.assert_allclose(printed(result["p gates[0, :4]"]), expected[0, :4], atol=2e-6)
    np.testing.assert_allclose(printed(result["p/a gates"]), expected[0], atol=1e-6)
    assert "strides [128, 1]" in result["p/v gates"]
    assert "requires_grad True, grad_fn AddBackward0" in result["p/v gates"]

    assert result["p ingate"] == "<not initialised yet>"
    assert result["p cy.size(0)"] == "<cy is not initialised yet>"
    # In the second call, the stack still holds the first call's pointer.
    assert result.replies("p gates")[1] == "<not initialised yet>"
    assert result["until 750"].splitlines()[-1].split()[0] == "750"
    assert result["p forgetgate"].startswith("float32 [1, 32]")
    assert result["finish"].count("float32 [1, 32] cpu") == 2
    assert result["#"] + "\n" == plain_output(old_torch, EXAMPLE, "--no-onednn")


def test_function_breakpoint_needs_no_source_or_compiler(new_torch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "gdb").symlink_to(shutil.which("gdb"))
    bare = os.environ | {"PATH": str(tmp_path / "bin"), "TORCHDBG_CACHE": str(tmp_path / "cache")}
    expressions = ("p input_data", "p self.weight_ih_l0", "p hx[0]")
    result = batch(
        new_torch,
        EXAMPLE,
        "c",
        "bt",
        *expressions,
        "continue",
        breaks=["at::native::lstm"],
        env=bare,
    )
    assert result.status == 0
    check_stack(result["bt"])
    shapes = [re.match(r"float32 (\[.*?\]) cpu", result[each])[1] for each in expressions]
    assert shapes == ["[1, 32, 16]", "[128, 16]", "[2, 1, 32]"]
    assert result["continue"] + "\n" == plain_output(new_torch, EXAMPLE)


@pytest.mark.parametrize("overlay", [[], ["RNN.cpp:1510"]], ids=["wheel", "overlay"])
def test_function_breakpoint_stops_once_per_call(old_torch, source, overlay):
    commands = ["c", "p length"] * 3 + ["c", "c", "c", "info breakpoints"]
    result = batch(old_torch, CALLS, *commands, breaks=["native::lstm", *overlay])
    assert [each.split()[0] for each in result.replies("p length")] == ["2", "3", "4"]
    assert "the end" in result.replies("c")[5]
    assert "hit 5 times" in result["info breakpoints"]


def test_new_breakpoints_from_a_native_stop(each_python, source):
    linear = line_of(source / "aten/src/ATen/native/Linear.cpp", "return at::addmm(*bias, input, ")
    rnn = next(each_python.parent.parent.glob("lib/*/site-packages/torch/nn/modules/rnn.py"))
    next_line = line_of(rnn, "hidden = result[1:]") - 1
    result = batch(
        each_python,
        EXAMPLE,
        *("continue", f"tbreak native/Linear.cpp:{linear}", "c", "bt", "p weight"),
        *(f"break rnn.py:{next_line}", "cont", "p len(result)"),
        breaks=["RNN.cpp:1462"],
        arguments=["--no-onednn"],
    )
    assert result.status == 0
    assert result["c"].startswith(f"Breakpoint 2, at::native::linear at Linear.cpp:{linear}")
    # The same call of lstm, so the overlay was in before Python ran again.
    assert re.search(r"at::native::lstm +RNN.cpp:1483", result["bt"])
    assert result["p weight"].startswith("float32 [128, ")
    assert result["cont"].startswith(
        f"Breakpoint 3, LSTM.forward at torch/nn/modules/rnn.py:{next_line}"
    )
    assert result["p len(result)"] == "3"
    assert result["#"] + "\n" == plain_output(each_python, EXAMPLE, "--no-onednn")


def test_a_line_is_hit_in_the_call_that_is_stopped_at_its_entry(old_torch, source):
    commands = ("tbreak at::native::lstm", "c", "break RNN.cpp:1462", "continue", "p num_layers")
    result = batch(old_torch, EXAMPLE, *commands)
    assert result["continue"].startswith("Breakpoint 2, at::native::lstm at RNN.cpp:1462")
    assert (result["p num_layers"], result.status) == ("2", 0)


def test_python_breakpoint_is_armed_while_the_gil_is_held(each_python):
    """Here the listener thread cannot run, and `x * x` never yields to it."""
    script = PROGRAMS / "operators.py"
    result = batch(
        each_python,
        script,
        *("c", "tbreak THPVariable_Wrap", "c", f"break {at(script, 'after =')}", "c", "p y.shape"),
        breaks=[at(script, "y = x * x")],
    )
    assert "THPVariable_Wrap" in result.replies("c")[1]
    assert 'after = "the product"' in result.replies("c")[2]
    assert result["p y.shape"] == "torch.Size([2, 3])"


def test_python_breakpoint_in_a_callback_from_native_code(each_python, source):
    result = batch(
        each_python,
        CALLS,
        *("c", "break RNN.cpp:1480", "c", f"break {at(CALLS, 'spied = str')}", "c", "bt"),
        *("frame 1", "up 9"),
        breaks=[at(CALLS, "with Spy()")],
    )
    assert "Spy.__torch_dispatch__" in result.replies("c")[2]
    languages = re.findall(r"^#\d+ +(\S+) +(\S+)", result["bt"], re.MULTILINE)
    order = [("py", "Spy.__torch_dispatch__"), ("C++", "at::native::lstm"), ("py", "LSTM.forward")]
    assert [each for each in languages if each in order] == order


def test_a_python_breakpoint_ends_a_native_step(each_python, source):
    result = batch(
        each_python,
        CALLS,
        *(
            "c",
            "tbreak RNN.cpp:1483",
            "c",
            f"tbreak {at(CALLS, 'spied = str')}",
            "next",
            "continue",
        ),
        breaks=[at(CALLS, "with Spy()")],
    )
    assert result["next"].startswith("Breakpoint 3, Spy.__torch_dispatch__")
    assert result["continue"] == "the end"


def test_conditions_in_both_languages(old_torch, source):
    result = batch(
        old_torch,
        CALLS,
        *("c", "p _input.sizes()", "condition 1 length == 4", "c", "p _input.sizes()"),
        *("condition 1 nonsense > 1", "delete 2", "c"),
        breaks=["RNN.cpp:1462 if _input.size(0) == 3 && hx.size() == 2", "RNN.cpp:746 if false"],
    )
    assert result.replies("p _input.sizes()") == ["[3, 1, 4]", "[4, 1, 4]"]
    assert (
        "condition of breakpoint 1 failed: there is no variable nonsense" in result.replies("c")[2]
    )
    assert "Breakpoint 1," in result.replies("c")[2]


def test_next_survives_hidden_stops(old_torch, source):
    """A false condition about Python's values stops gdb, which would end its `next` there."""
    result = batch(
        old_torch,
        CALLS,
        *("c", "break RNN.cpp:746 if length == 99", "until 1484", "bt 1"),
        breaks=["RNN.cpp:1480"],
    )
    assert re.match(r"#0 +C\+\+ +at::native::lstm +RNN.cpp:1484", result["bt 1"])


def test_stepping_out_of_native_code_reaches_python(each_python, source):
    result = batch(
        each_python,
        CALLS,
        *("c", "finish", "delete", "tbreak RNN.cpp:1487", "c", "next", "next"),
        *("tbreak RNN.cpp:1433 if hx.size() == 1", "c", "n"),
        breaks=["RNN.cpp:1462"],
    )
    assert result["finish"].startswith("LSTM.forward at")
    assert "result = _VF.lstm(" in result["finish"]
    assert "[0] float32 [2, 1, 8]" in result["finish"]
    assert "output = result[0]" in result.replies("next")[1]
    # The line throws.
    assert "except RuntimeError" in result["n"]
    assert "refused: lstm expects two hidden states" in result["#"]


@pytest.mark.slow
def test_argument_kinds(old_torch, source):
    linear = line_of(
        source / "aten/src/ATen/native/Linear.cpp", "const auto input_dim = input.dim()"
    )
    pad = line_of(source / "aten/src/ATen/native/PadNd.cpp", "Length of pad must be even")
    result = batch(
        old_torch,
        PROGRAMS / "operators.py",
        *(
            "c",
            "p input",
            "p bias_opt",
            "p bias_opt.has_value()",
            "p input[1].item()",
            "p input.t()",
        ),
        *("c", "p bias_opt", "p bias_opt->sizes()[0]", "until 96", "p bias->size(-1)", "p *bias"),
        *("c", "p input", "delete 1", "tbreak at::native::constant_pad_nd"),
        *("delete 2", "continue", "p pad", "p value", "p pad[1]", "p pad[2]"),
        breaks=[f"native/Linear.cpp:{linear}", f"PadNd.cpp:{pad}"],
    )
    full, empty = result.replies("p input")
    assert full.startswith("float32 [2, 3] cpu  min 0 max 3 mean 1.5  nan 1 inf 1")
    assert empty == "float32 [0, 3] cpu  empty"
    absent, present = result.replies("p bias_opt")
    assert absent in ("nullopt", "undefined tensor")
    assert present.startswith("float32 [4] cpu  min 1 max 1")
    assert result["p bias_opt->sizes()[0]"] == result["p bias->size(-1)"] == "4"
    assert result["p *bias"] == present
    assert "3 elements" in result["p input[1].item()"]
    assert "would call a function" in result["p input.t()"]
    assert (result["p pad"], result["p value"], result["p pad[1]"]) == ("[1, 2]", "1.5", "2")
    assert "out of range" in result["p pad[2]"]


@pytest.mark.slow
def test_a_line_inside_a_dispatch_macro_of_a_per_cpu_kernel(old_torch, source):
    text = (source / "aten/src/ATen/native/cpu/LerpKernel.cpp").read_text()
    before = text[: text.index("[weight_val](scalar_t self_val")]
    line = before.count("\n") + 2
    # One element is too few for the vector loop.
    Path("main.py").write_text("import torch\nprint(torch.ones(1).lerp(torch.tensor([3.0]), 0.25))")
    commands = ("c", "info args", "bt")
    result = batch(old_torch, "main.py", *commands, breaks=[f"cpu/LerpKernel.cpp:{line}"])
    assert "may differ in the last bits" in result.text
    assert result["info args"].splitlines() == ["self_val = 1", "end_val = 3"]
    assert "aten::lerp.Scalar" in result["bt"]
    assert result["#"] == "tensor([1.5000])"
