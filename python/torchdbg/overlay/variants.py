"""The files in native/cpu/, which the wheel has once for each kind of CPU."""

from dataclasses import dataclass
from pathlib import Path

from torchdbg.process.torch_install import TorchInstall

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


def variants_that_run(torch: TorchInstall, source: Path, forced: str | None) -> list[Variant]:
    """Those that the wheel has, and may choose on this machine. Overlaying others does nothing."""

    def is_in_wheel(variant: Variant) -> bool:
        return bool(torch.main_library.index.units(variant.unit_name(source)))

    wanted = [Variant()]
    if source.parent.name == "cpu" and is_in_wheel(Variant("DEFAULT")):
        if forced:
            return list(filter(is_in_wheel, [Variant(forced)]))
        capability = _capability(torch)
        wanted = [Variant("AVX2" if capability == "AVX512" else capability)]
        # Each kernel has to ask for AVX-512, so one file can run in both variants.
        if capability == "AVX512" and b"AVX512_DISPATCH" in source.read_bytes():
            wanted.append(Variant("AVX512"))
    return list(filter(is_in_wheel, wanted))


def _capability(torch: TorchInstall) -> str:
    chosen = torch.interpreter.environment.get("ATEN_CPU_CAPABILITY", "").upper()
    if chosen in _INSTRUCTIONS:
        return chosen
    # Not torch's own answer, since that is remembered, perhaps from another machine.
    with open("/proc/cpuinfo") as cpus:
        features = set(next((line for line in cpus if line.startswith("flags")), "").split())
    if {"avx512vl", "avx512bw", "avx512dq", "fma"} <= features:
        return "AVX512"
    return "AVX2" if {"avx2", "fma"} <= features else "DEFAULT"
