"""The headers that oneDNN's build would make from its templates."""

import re
from collections.abc import Mapping
from pathlib import Path

from torchdbg.errors import TorchdbgError

# As PyTorch configures it for the CPU.
_SETTINGS = {
    "DNNL_CPU_RUNTIME": "OMP",
    "DNNL_CPU_THREADING_RUNTIME": "OMP",
    "DNNL_GPU_RUNTIME": "NONE",
    "DNNL_GPU_VENDOR": "NONE",
    "DNNL_VERSION_HASH": "N/A",
    "ONEDNN_BUILD_GRAPH": "ON",
    "BUILD_TRAINING": "ON",
    "BUILD_PRIMITIVE_ALL": "ON",
    "BUILD_PRIMITIVE_CPU_ISA_ALL": "ON",
    "BUILD_PRIMITIVE_GPU_ISA_ALL": "ON",
    "BUILD_GEMM_KERNELS_ALL": "ON",
}


def configure(folder: Path) -> None:
    """Write each missing header beside its template."""
    headers = folder / "include/oneapi/dnnl"
    for template in sorted(headers.glob("*.h.in")):
        header = template.with_suffix("")
        if not header.exists():
            settings = _SETTINGS | _version(folder)
            if (headers / "dnnl_ukernel.hpp").exists():
                settings["DNNL_EXPERIMENTAL_UKERNEL"] = "ON"
            draft = template.with_suffix(".partial")
            draft.write_text(fill(template.read_text("utf-8", "replace"), settings), "utf-8")
            draft.rename(header)


def fill(template: str, settings: Mapping[str, str]) -> str:
    """What CMake's configure_file gives, where a switch that is off is one that is not set."""

    def define(line: re.Match[str]) -> str:
        as_number, name, rest = line.groups()
        if as_number:
            return f"#define {name} {int(name in settings)}"
        return f"#define {name}{rest}" if name in settings else f"/* #undef {name} */"

    text = re.sub(r"^#[ \t]*cmakedefine(01)?[ \t]+(\w+)(.*)", define, template, flags=re.MULTILINE)
    return re.sub(r"@(\w+)@|\$\{(\w+)\}", lambda use: settings.get(use[1] or use[2], ""), text)


def _version(folder: Path) -> dict[str, str]:
    # Not the wheel's number: an overlay compares the two, to refuse headers of another release.
    listing = folder / "CMakeLists.txt"
    text = listing.read_text("utf-8", "replace") if listing.is_file() else ""
    found = re.search(r'(?:PROJECT_|\bproject\([^)]*)VERSION\s+"?(\d+)\.(\d+)\.(\d+)', text)
    if not found:
        raise TorchdbgError(
            "oneDNN's CMakeLists.txt gives no version, so its headers cannot be made. "
            "Files that do not include oneDNN still get lines."
        )
    parts = ("MAJOR", "MINOR", "PATCH")
    return {f"DNNL_VERSION_{part}": found[place] for place, part in enumerate(parts, 1)}
