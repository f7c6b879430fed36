"""`why`, and the note at exit: no breakpoint fails in silence."""

import re
from pathlib import Path

import pytest

from harness import EXAMPLE, PROGRAMS, at, batch


def notes(result):
    """The reasons for each breakpoint that was never hit, by its number."""
    found = re.findall(r"^Breakpoint (\d+) at .* was never hit\.\n((?:  .*\n)+)", result.text, re.M)
    return {int(number): reasons for number, reasons in found}


@pytest.mark.slow
def test_another_backend_and_its_switch(old_torch, source):
    cell = "RNN.cpp:746"
    result = batch(old_torch, EXAMPLE, "c", breaks=[cell])
    switch = re.search(r"Another backend ran: oneDNN .* To turn it off: (.*)", notes(result)[1])[1]
    Path("off.py").write_text(f"import torch\n{switch}\nexec(open({str(EXAMPLE)!r}).read())\n")
    assert "Breakpoint 1, " in batch(old_torch, "off.py", "c", breaks=[cell])["c"]


def test_overloads_variants_inlining_and_conditions(new_torch):
    Path("main.py").write_text(
        "import torch\n"
        "x = torch.ones(1, 2, 30, 30)\n"
        "x * x, x.add_(1), x.clone(), torch.conv2d(torch.ones(4, 2, 30, 30), x)\n"
        "def unused():\n"
        "    return 1\n"
    )
    expected = {
        "at::native::mul": "Another overload ran: aten::mul.Tensor, which goes to "
        "at::native::structured_mul_out::impl",
        "aten::mul.Scalar": "Another overload ran: aten::mul.Tensor (once)",
        "aten::add": "Another form ran: aten::add_.Tensor",
        "at::native::mul_sparse": "its kernel for SparseCPU",
        "at::native::DEFAULT::copy_kernel": "Another CPU variant ran: it is in the DEFAULT code",
        "at::native::slow_conv2d_forward_cpu": "torch.backends.mkldnn.enabled = False",
        "c10::TensorImpl::release_resources if 0": "condition may never have held",
        "c10::TensorImpl::set_stride": "inlined code",
        "aten::conv2d if hits == 2": "ran once, but its condition never held",
        "MulBackward0": "No backward pass has run",
        "main.py:5": "The line has not run",
    }
    found = notes(batch(new_torch, "main.py", "c", breaks=expected))
    for number, text in enumerate(expected.values(), 1):
        assert text in found[number]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_another_process(new_torch, method):
    Path("main.py").write_text(
        "import torch\n"
        "def collate(batch):\n"
        "    return torch.ones(9).flip(0)\n"
        "if __name__ == '__main__':\n"
        f"    options = dict(collate_fn=collate, multiprocessing_context={method!r})\n"
        "    list(torch.utils.data.DataLoader([1], num_workers=2, **options))\n"
    )
    breaks = ["aten::flip", "at::native::flip", "at::native::flip_kernel"]
    found = notes(batch(new_torch, "main.py", "c", breaks=breaks, extra=("--worker", 1)))
    assert "ran once, but in another process. Breakpoints are only for worker 1." in found[1]
    assert all("in another process" in found[n] and "may have" not in found[n] for n in (2, 3))


def test_why_at_the_prompt(new_torch):
    training = PROGRAMS / "training.py"
    commands = ("c", "break aten::tanh", "why", "why 1", "disable 2", "why 2", "why 7", "delete")
    result = batch(new_torch, training, *commands, breaks=[at(training, "print(")])
    assert result["why"].endswith("ran 4 times, but only before the breakpoint was set.")
    assert result["why 1"].endswith("has been hit 1 time.")
    assert "It is disabled" in result["why 2"]
    assert "there is no breakpoint 7" in result["why 7"]
    assert not notes(result)


def test_the_note_outlasts_a_crash_and_a_detach(new_torch):
    Path("main.py").write_text("import os, torch\ntorch.ones(2) * 2\nos.kill(os.getpid(), 9)\n")
    killed = batch(new_torch, "main.py", "c", breaks=["aten::mul_"])
    assert (killed.status, "aten::mul.Tensor (once)" in notes(killed)[1]) == (137, True)
    released = notes(
        batch(new_torch, "main.py", breaks=["aten::mul", "main.py:2", "at::native::ones"])
    )
    assert released[1].startswith("  aten::mul ran once, but did not stop.\n  It was removed when")
    assert released[2].startswith("  It was removed when the script was let go")
    assert released[3].startswith("  Its function was called, as aten::ones.\n  It was removed")
