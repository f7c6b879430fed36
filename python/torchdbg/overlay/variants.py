"""The files in native/cpu/, which the wheel has once for each kind of CPU."""

from dataclasses import dataclass
from pathlib import Path

from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.overlay.model import OverlayRefused
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

_KERNEL_FILES = ("native/cpu/*", "quantized/cpu/kernels/*", "UfuncCPUKernel_*")
_INSTRUCTIONS = {
    "DEFAULT": (),
    "AVX2": ("-mavx2", "-mfma", "-mf16c"),
    "AVX512": ("-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma"),
}


@dataclass(frozen=True)
class Variant:
    """One compilation of a file. Most files have just one, with no name."""

    name: str = ""

    def unit_name(self, source: Path) -> str:
        """The file's name in the wheel's symbol table."""
        return f"{source.name}.{self.name}.cpp" if self.name else source.name

    @property
    def flags(self) -> list[str]:
        if not self.name:
            return []
        defines = [f"-DCPU_CAPABILITY={self.name}", f"-DCPU_CAPABILITY_{self.name}"]
        return [*defines, *_INSTRUCTIONS[self.name]]


def variants_that_run(
    torch: TorchInstall, host: Binary, source: Path, forced: str | None
) -> list[Variant]:
    """Those that the wheel has, and may choose on this machine. Overlaying others does nothing."""

    def is_in_wheel(variant: Variant) -> bool:
        return bool(host.index.units(variant.unit_name(source)))

    if forced and forced not in _INSTRUCTIONS:
        raise TorchdbgError(f"{forced} is no CPU variant. Choose from {', '.join(_INSTRUCTIONS)}.")
    if not (any(map(source.match, _KERNEL_FILES)) and is_in_wheel(Variant("DEFAULT"))):
        return [Variant()]
    if forced and forced not in machine.supported_variants():
        raise OverlayRefused(source, f"this CPU cannot run its {forced} variant")
    capability = machine.cpu_capability(torch.interpreter.environment)
    wanted = [forced or ("AVX2" if capability == "AVX512" else capability)]
    # Each kernel has to ask for AVX-512, so one file can run in both variants.
    if not forced and capability == "AVX512" and b"AVX512_DISPATCH" in source.read_bytes():
        wanted.append("AVX512")
    return list(filter(is_in_wheel, map(Variant, wanted)))
