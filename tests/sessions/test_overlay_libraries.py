"""Lines in each of torch's libraries, and in generated files, through real sessions."""

import subprocess

import pytest

import overlaying
from overlaying import stop_at_each
from torchdbg.errors import TorchdbgError

SCRIPT = """
import torch
x = torch.ones(3, 4, requires_grad=True)
with torch.no_grad():
    frozen = x * 2
print(frozen.requires_grad, (x * 2).requires_grad, x.shape.numel())
"""


@pytest.mark.slow
def test_c10_and_the_bindings_at_once(old_torch, source):
    places = [
        ("c10/core/AutogradState.cpp", "return autograd_state_tls"),
        ("csrc/Size.cpp", "THPSize_numel(", "return THPUtils_packInt64"),
    ]
    result = stop_at_each(old_torch, SCRIPT, places, "info locals")
    assert "numel = 12" in result.replies("info locals")[1]


def test_a_generated_file_needs_no_source_and_installs_nothing(new_torch):
    script = "import torch\nprint(torch.add(torch.ones(2), torch.arange(2.0), alpha=3))"
    places = [("UfuncCPU_add.cpp", "add_stub(device_type()")]
    result = stop_at_each(new_torch, script, places, "p alpha", "p other")
    assert result["p alpha"] == "3"
    assert result["p other"].endswith("[0., 1.]")
    assert subprocess.run([new_torch, "-c", "import yaml"], capture_output=True).returncode


def test_names_of_generated_files(new_torch):
    said = []
    workshop = overlaying.workshop(new_torch, report=said.append)
    with pytest.raises(TorchdbgError, match="Run `torchdbg source fetch`"):
        workshop.files("RNN.cpp")
    assert not said
    with pytest.raises(TorchdbgError, match=r"Did you mean RegisterCPU_\d.cpp"):
        workshop.files("RegisterCPU.cpp")
    (file,) = workshop.files("ATen/Functions.cpp")
    assert workshop.files(str(file)) == [file]
    with pytest.raises(TorchdbgError, match="it is generated"):
        workshop.overlays(file, edited=True)


@pytest.mark.slow
def test_an_optimised_kernel_keeps_its_bits(old_torch, source, tmp_path):
    said = []
    workshop = overlaying.workshop(old_torch, report=said.append)
    (file,) = workshop.files("cpu/scaled_modified_bessel_k0.cpp")
    setup = "import torch; x = torch.arange(1, 2000) / 100"
    kernel = "torch.special.scaled_modified_bessel_k0(x).tolist()"

    optimised = workshop.overlays(file, optimised=True)
    assert all(each.is_optimised and each.variant for each in optimised)
    assert "last bits" not in "".join(said)
    before, after = overlaying.before_and_after(old_torch, setup, kernel, optimised, tmp_path)
    assert after == before

    plain = workshop.overlays(file)
    assert "`set overlays optimised`, or --optimised" in said[-1]
    before, after = overlaying.before_and_after(old_torch, setup, kernel, plain, tmp_path)
    assert after != before
    assert after == pytest.approx(before, rel=1e-5)
    assert workshop.overlays(file, variant=plain[0].variant)[0] is plain[0]
