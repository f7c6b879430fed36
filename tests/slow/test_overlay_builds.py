"""Overlays of large files, and on other builds of torch."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import environments
import overlaying
from harness import at, batch
from overlaying import edit, stop_at_each
from torchdbg.errors import TorchdbgError

pytestmark = pytest.mark.timeout(1800)

TRAINING = """
import torch
torch.manual_seed(0)
x = torch.rand(3, 4, requires_grad=True)
shifted = torch.fft.fftshift(x.detach())
(x * x).sum().backward()
print(shifted.tolist(), x.grad.tolist())
"""
LAYERS = """
import torch
torch.manual_seed(0)
torch.backends.mkldnn.enabled = False
with torch.no_grad():
    x = torch.ones(1).lerp(torch.tensor([3.0]), 0.25)
    output, _ = torch.nn.LSTM(1, 2)(x.view(1, 1, 1))
print(x, output.tolist(), output.shape.numel())
"""
REENTRANT = """
import torch
from torch.utils.checkpoint import checkpoint
def square(x):
    if torch.is_grad_enabled():
        task = torch._C._current_graph_task_id()  # In the outer backward.
        assert task >= 0
    return (x * x).sum()
x = torch.arange(3.0, requires_grad=True)
checkpoint(square, x, use_reentrant=True).backward()
print(x.grad.tolist(), torch._C._current_graph_task_id())
"""


def shard_with(python, first_shard, text):
    folder = overlaying.workshop(python).files(first_shard)[0].parent
    shards = folder.glob(first_shard.replace("_0", "_*"))
    (shard,) = [each for each in shards if text in each.read_text()]
    return shard.name


def test_the_autograd_engine_is_loaded_late(old_torch, source):
    """By then its thread-locals are in use, and the inner backward must see them."""
    engine = source / "torch/csrc/autograd/engine.cpp"
    line = overlaying.line_after(engine, "void Engine::evaluate_function(", "auto outputs = call_f")
    Path("main.py").write_text(REENTRANT)
    commands = ("c", f"break autograd/engine.cpp:{line}", "c")
    result = batch(old_torch, "main.py", *commands, breaks=[at("main.py", "In the outer")])
    assert f"engine.cpp:{line}" in result.replies("c")[1]
    assert result["#"] == subprocess.check_output([old_torch, "main.py"], text=True).strip()


@pytest.mark.parametrize("environment", [environments.OLD_TORCH, environments.NEW_TORCH])
def test_generated_autograd_files(environment):
    python = environments.python(environment)
    mul = "at::Tensor mul_Tensor(c10::DispatchKeySet"
    places = [
        (
            "python_fft_functions.cpp",
            "THPVariable_fft_fftshift(PyObject* self_, PyObject* args, PyObject* kwargs)\n",
            "auto _r = ",
        ),
        (shard_with(python, "VariableType_0.cpp", mul), mul, "auto _any_requires_grad"),
    ]
    stop_at_each(python, TRAINING, places)


def test_generated_derivatives_and_registrations(old_torch):
    places = [
        ("RegisterCPU.cpp", "at::Tensor wrapper_CPU_mul_Tensor(", "op.impl("),
        ("generated/Functions.cpp", "variable_list MulBackward0::apply(", "auto other = "),
    ]
    stop_at_each(old_torch, TRAINING, places)


def test_conda_forges_build(source):
    places = [
        ("c10/core/AutogradState.cpp", "return autograd_state_tls"),
        ("cpu/LerpKernel.cpp", "[weight_val](scalar_t self_val", "return lerp("),
        ("native/RNN.cpp", "struct LSTMCell", "auto ingate = "),
        ("csrc/Size.cpp", "THPSize_numel(", "return THPUtils_packInt64"),
    ]
    stop_at_each(environments.python(environments.CONDA_TORCH), LAYERS, places)


def test_a_file_that_calls_onednn_is_refused(old_torch, source):
    workshop = overlaying.workshop(old_torch)
    with pytest.raises(TorchdbgError, match=r"headers here are of 3.7 while the wheel has 3.5"):
        workshop.overlays(workshop.files("mkldnn/Gelu.cpp")[0])


@pytest.mark.parametrize(
    ("package", "name", "call"),
    [
        ("mkl-include", "cpu/UnaryOpsKernel.cpp", "torch.arange(99.0).sin().tolist()"),
        ("numpy", "utils/tensor_numpy.cpp", "torch.arange(3).numpy().tolist()"),
    ],
    ids=["mkl", "numpy"],
)
def test_a_refusal_names_the_command_that_mends_it(
    old_torch, source, tmp_path, package, name, call
):
    """In an environment of its own, which has the shared torch but none of its NumPy."""
    subprocess.run([old_torch, "-m", "venv", "own"], check=True)
    python, (site,) = tmp_path / "own/bin/python", tmp_path.glob("own/lib/*/site-packages")
    for each in old_torch.parents[1].glob("lib/*/site-packages/*"):
        if not (each.name.startswith(("numpy", "pip")) or (site / each.name).exists()):
            (site / each.name).symlink_to(each)
    workshop = overlaying.workshop(python)
    (file,) = workshop.files(name)
    with pytest.raises(TorchdbgError, match=f"pip install '?{package}") as refusal:
        workshop.overlays(file)
    (command,) = [each for each in str(refusal.value).split("`") if "pip install" in each]
    subprocess.run(shlex.split(command), check=True)
    overlays = workshop.overlays(file)
    before, after = overlaying.before_and_after(python, "import torch", call, overlays, tmp_path)
    assert after == before


def test_an_edited_kernel(old_torch, source, tmp_path):
    copy = overlaying.working_copy(source, tmp_path)
    workshop, file = (
        overlaying.workshop(old_torch, copy),
        copy / "aten/src/ATen/native/cpu/LerpKernel.cpp",
    )
    edit(file, "namespace at", "#include <iostream>\n\n\nnamespace at")
    edit(
        file,
        "auto weight_val = weight.to<scalar_t>();",
        "auto weight_val = weight.to<scalar_t>() * scalar_t(2);",
    )
    overlays = workshop.overlays(file, edited=True)
    assert overlays[0].notes == ()
    lerp = "torch.zeros(40).lerp(torch.ones(40), 0.25).sum().item()"
    assert overlaying.before_and_after(old_torch, "import torch", lerp, overlays, tmp_path) == (
        10,
        20,
    )


BINDINGS = """
#include <pybind11/pybind11.h>
#include <torch/library.h>

int64_t twice(int64_t x) {
  TORCH_CHECK(x >= 0, "negative");
  return 2 * x;
}

TORCH_LIBRARY(mine, m) { m.def("twice", twice); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("thrice", [](int x) { return 3 * x; });
}
"""


def test_an_extension_with_pybind11_and_operators(old_torch, tmp_path):
    file, library = tmp_path / "mine.cpp", tmp_path / "mine.so"
    file.write_text(BINDINGS)
    build = (
        "from torch.utils.cpp_extension import load; load('mine', 'mine.cpp', build_directory='.')"
    )
    environment = os.environ | {"PATH": f"{old_torch.parent}:{os.environ['PATH']}"}
    subprocess.run([old_torch, "-c", build], env=environment, check=True)
    workshop = overlaying.workshop(old_torch)

    def results(**options):
        overlays = workshop.overlays(file, host=library, **options)
        assert overlays[0].notes == ()
        calls = "torch.ops.mine.twice(5), mine.thrice(5)"
        return overlaying.before_and_after(
            old_torch, "import torch, mine", calls, overlays, tmp_path
        )

    assert results() == ([10, 15], [10, 15])
    # This moves the registrations' lines, and the counter that their names are made from.
    edit(file, "  return 2 * x;", '  TORCH_WARN_ONCE("edited");\n\n  return 20 * x;')
    edit(file, "3 * x", "30 * x")
    assert results(edited=True) == ([10, 15], [100, 150])
    for old, new in [('"twice", twice', '"double", twice'), ('"thrice"', '"triple"')]:
        edit(file, old, new)
        with pytest.raises(TorchdbgError, match="ran once at start-up"):
            results(edited=True)
        edit(file, new, old)
