"""Operators on other threads, in hooks and checkpoints, under vmap, and failing."""

from pathlib import Path

import pytest

from harness import Piped, at, batch, session

THREADS = """\
import sys, threading, torch
def work():
    while not done:
        torch.ones(2).add(1)
done = False
workers = [threading.Thread(target=work) for _ in range(4)]
for each in workers: each.start()
print("ready", flush=True)
while sys.stdin.readline():
    try:
        torch.mm(torch.ones(2, 3), torch.ones(2, 3))
    except RuntimeError:
        print("caught", flush=True)
done = True
print("survived", flush=True)
"""
MODULES = """\
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = (nn.Sequential(nn.Linear(2, 2)) for _ in range(2))
    def forward(self, x):
        return checkpoint(self.decoder, self.encoder(x), use_reentrant=True)
def hook(grad):
    return grad.erf()
out = Net()(torch.ones(1, 2))
out.register_hook(hook)
out.sum().backward()
"""


# With gdb's displaced stepping on, about one round in eight reports a hit twice.
@pytest.mark.parametrize("rounds", [1, pytest.param(40, marks=pytest.mark.slow)])
def test_threads_that_all_come_to_load_the_watcher(rounds, new_torch):
    Path("main.py").write_text(THREADS)
    target = Piped(new_torch, "main.py")
    try:
        target.expect("ready")
        for _ in range(4):
            debugger = session("--pid", target.pid, "-b", "aten::add if hits == 50")
            assert "Breakpoint 1, aten::add.Tensor" in debugger.ask("continue")
            assert debugger.finish().status == 0
        for _ in range(rounds):
            debugger = session("--pid", target.pid, "-b", "aten::mm")
            debugger.ask("tbreak aten::add")
            debugger.ask("continue")
            target.send("")
            assert "Breakpoint 1, aten::mm" in debugger.ask("continue")
            assert debugger.ask("finish").startswith("aten::mm has raised an error\nAt the end of")
            assert debugger.finish().status == 0
            target.expect("caught")
        assert "survived" in target.finish().text
    finally:
        target.process.kill()


@pytest.mark.slow
def test_hooks_and_recomputation_have_their_own_lines_and_modules(each_python):
    Path("main.py").write_text(MODULES)
    breaks = ["aten::linear if module == 'decoder.0'", "aten::erf"]
    forward, hook, again = batch(each_python, "main.py", "c", "c", "c", breaks=breaks).replies("c")
    assert "called at main.py:9 in decoder.0 (Linear)" in forward
    assert "aten::erf" in hook
    assert "called at main.py:11\n" in hook
    assert "aten::linear inside CheckpointFunctionBackward" in again
    assert "in decoder.0 (Linear)" in again


def test_stepping_under_vmap_and_into_an_error(new_torch):
    Path("main.py").write_text(
        "import torch\n"
        "def dot(a, b):\n"
        "    return a.dot(b)\n"
        "x = torch.ones(2, 3)\n"
        "torch.vmap(dot)(x, x)\n"
        "x.mm(x)\n"
    )
    breaks = [at("main.py", "a.dot"), at("main.py", "x.mm")]
    batched, failing = batch(new_torch, "main.py", *["c", "s"] * 2, breaks=breaks).replies("s")
    assert batched.startswith("at::native::")
    assert "self = float32 [2, 3] cpu  min 1" in batched
    assert failing.startswith("aten::mm raised an error before it reached its C++ implementation")


def test_python_names_lead_to_what_really_runs(new_torch):
    calls = {
        "F.unfold": "F.unfold(x, 2)",
        "F.relu": "F.relu(x, inplace=True)",
        "F.max_pool2d": "F.max_pool2d(x, 2, return_indices=True)",
        "F.nll_loss": "F.nll_loss(x, torch.zeros(1, 4, 4, dtype=torch.long))",
        "Tensor.split": "x.split([1, 1], 1)",
        "torch.norm": "torch.norm(x)",
        "F.interpolate": "F.interpolate(x, scale_factor=2)",
        "torch.manual_seed": "torch.manual_seed(0)",
        "Tensor.backward": "x.requires_grad_().sum().backward()",
    }
    lines = [
        "import torch, torch.nn.functional as F",
        "x = torch.ones(1, 2, 4, 4)",
        *calls.values(),
    ]
    Path("main.py").write_text("\n".join(lines))
    commands = [each for name in calls for each in (f"tbreak {name}", "c", "bt")]
    result = batch(new_torch, "main.py", "continue", *commands, breaks=["main.py:3"])
    for line, stack in enumerate(result.replies("bt"), 3):
        assert stack.endswith(f"main.py:{line}")
    assert (result.status, "aten::im2col" in result["tbreak F.unfold"]) == (0, True)


def test_conditions_on_enums_devices_and_what_a_call_lacks(new_torch):
    Path("main.py").write_text(
        "import torch\n"
        "x = torch.ones(1, 2, 3, 4)\n"
        "x.clone(memory_format=torch.contiguous_format)\n"
        "x.clone(memory_format=torch.channels_last)\n"
        "x * 3\n"
        "x * 2\n"
        "x[0, 0].cos()\n"
        "x.transpose(1, 2).cos()\n"
    )
    breaks = [
        "aten::clone if memory_format == torch.channels_last",
        "aten::mul if other == 2 and device == torch.device('cpu') and dtype.is_floating_point",
        "aten::cos if shape[2] == 9 or not self.is_contiguous() and self.layout == torch.strided",
    ]
    result = batch(new_torch, "main.py", "c", "c", "c", breaks=breaks)
    for line, stop in zip((4, 6, 8), result.replies("c"), strict=True):
        assert stop.splitlines()[0].endswith(f"called at main.py:{line}")
