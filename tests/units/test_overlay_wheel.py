"""Which of PyTorch's files get overlays, and of which variant."""

import pytest

import overlaying
from torchdbg.errors import TorchdbgError


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (
            "native/QuantizedLinear.cpp",
            "needs the header fbgemm/.*`torchdbg source fetch aten/src/ATen/native/QuantizedLinear",
        ),
        ("native/Unfold3d.cpp", r"mkl.h.*bin/python -m pip install 'mkl-include==2024.2.\*'`"),
        ("native/CPUBlas.cpp", "depends on BLAS_HAS_SBGEMM, whose value in the wheel is not known"),
        ("cuda/CUDAGraph.cpp", "not one of the files in libtorch_cpu.so"),
        ("core/TensorImpl.h", "it is a header"),
    ],
)
def test_refusals(old_torch, source, name, reason):
    workshop = overlaying.workshop(old_torch)
    with pytest.raises(TorchdbgError, match=reason):
        workshop.overlays(workshop.files(name)[0])


def test_the_variant_is_the_one_that_runs(old_torch, source, tmp_path, monkeypatch):
    """`before_and_after` fails if the overlay is not entered."""
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    workshop = overlaying.workshop(old_torch)
    (file,) = workshop.files("cpu/scaled_modified_bessel_k0.cpp")
    (overlay,) = workshop.overlays(file)
    assert overlay.variant == "DEFAULT"
    kernel = "torch.special.scaled_modified_bessel_k0(torch.arange(1, 99) / 9).tolist()"
    before, after = overlaying.before_and_after(
        old_torch, "import torch", kernel, [overlay], tmp_path
    )
    assert after == before
    with pytest.raises(TorchdbgError, match="SSE is no CPU variant"):
        workshop.overlays(file, variant="SSE")
