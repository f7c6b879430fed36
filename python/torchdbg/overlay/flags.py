"""The flags with which the wheel's own build compiled the files of each of its libraries."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from torchdbg.overlay.model import OverlayRefused
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

_KEPT_FROM_WHEEL = re.compile(
    r"-D|-f(abi-version|aligned-new|fp-contract|no-math-errno|no-trapping-math"
    r"|visibility-inlines-hidden)"
)
# PyTorch's build sets these on Linux, and torch.__config__ does not show them.
_COMMON_DEFINES = (
    "FMT_HEADER_ONLY=1",
    "HAVE_MALLOC_USABLE_SIZE=1",
    "HAVE_MMAP=1",
    "HAVE_SHM_OPEN=1",
    "HAVE_SHM_UNLINK=1",
    "MINIZ_DISABLE_ZIP_READER_CRC32_CHECKS",
    "USE_EXTERNAL_MZCRC",
    "_FILE_OFFSET_BITS=64",
)
_LIBRARY_DEFINES = {
    "c10": ("C10_BUILD_MAIN_LIB",),
    "torch_cpu": (
        "AT_PER_OPERATOR_HEADERS",
        "CAFFE2_BUILD_MAIN_LIB",
        "HAVE_AVX2_CPU_DEFINITION",
        "HAVE_AVX512_CPU_DEFINITION",
    ),
    "torch_python": ("AT_PER_OPERATOR_HEADERS", "THP_BUILD_MAIN_LIB"),
}
# These it sets for some wheels or some files, and nothing in a wheel says which.
_UNKNOWABLE = (
    r"BLAS_HAS_\w+|MKL_HAS_\w+|ONEDNN_UKERNEL_\w+|TORCH_ENABLE_LLVM|USE_C10D_UCC|USE_MIMALLOC\w*"
)
_UNKNOWABLE_IN = {"torch_cpu": r"|USE_CUDA", "torch_python": r"|USE_CUFILE|USE_UCC"}


@dataclass(frozen=True)
class WheelBuild:
    """What the installed torch says of how it was built."""

    config: str
    cxx11_abi: bool
    # The defines that follow from what each library can do.
    features: dict[str, list[str]]
    # What setuptools and torch.utils.cpp_extension give to each extension.
    extension_defines: list[str]

    @classmethod
    def of(cls, torch: TorchInstall) -> "WheelBuild":
        return cls(**torch.probe("build"))

    def find(self, pattern: str) -> str:
        match = re.search(pattern, self.config)
        return match[1] if match else ""

    @property
    def gcc(self) -> str:
        # Clang says that it is GCC 4.2.
        return "" if "- clang " in self.config else self.find(r"GCC (\d+)")

    @property
    def flags(self) -> list[str]:
        listed = shlex.split(self.find(r"CXX_FLAGS=(.*?), [A-Z_]+="))
        standard = self.find(r"C\+\+ Version: 20(\d\d)") or "17"
        return [
            f"-std=gnu++{standard}",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}",
            *(["-fopenmp"] if self.find(r"USE_OPENMP=(ON|1)") else []),
            *filter(_KEPT_FROM_WHEEL.match, listed),
        ]


@dataclass(frozen=True)
class EnvironmentHeaders:
    """Never remembered: environments may share a torch, and packages come and go."""

    # Python's and NumPy's.
    python: list[str]
    # conda keeps sleef's and pybind11's headers here, and pip those of MKL.
    packages: list[str]

    @classmethod
    def of(cls, torch: TorchInstall) -> "EnvironmentHeaders":
        return cls(**torch.interpreter.probe("headers"))


def library_name(library: Binary) -> str:
    """The name of its CMake target: c10 for libc10.so."""
    return library.path.name.removeprefix("lib").partition(".")[0]


def installed_includes(torch: TorchInstall) -> list[Path]:
    return [torch.include, torch.include / "torch/csrc/api/include"]


def compile_flags(torch: TorchInstall, host: Binary, sources: list[Path]) -> list[str]:
    build, name = WheelBuild.of(torch), library_name(host)
    defines = [*_COMMON_DEFINES, *_LIBRARY_DEFINES[name], *build.features.get(name, [])]
    if name == "c10":
        defines.append(f"SUPPORTS_BACKTRACE={int(b'backtrace' in host_imports(host))}")
    folders, headers = [*installed_includes(torch), *sources], EnvironmentHeaders.of(torch)
    if name == "torch_python":
        folders += map(Path, headers.python)
    flags = [*build.flags, "-fvisibility=hidden", *(f"-D{define}" for define in defines)]
    flags += [f"-I{folder}" for folder in folders if folder.is_dir()]
    return [*flags, *(f"-isystem{folder}" for folder in headers.packages)]


def host_imports(host: Binary) -> set[bytes]:
    """The names in a library's dynamic symbol table, which has those that it takes from others."""
    table = host.section(".dynstr")
    return set(host.read(table.address, table.size).split(b"\0")) if table else set()


def tested_macros(text: bytes) -> list[str]:
    """The names in a file's preprocessor conditions."""
    conditions = re.findall(rb"^[ \t]*#[ \t]*(?:el)?if(?:n?def)?\b((?:.*\\\n)*.*)", text, re.M)
    code = re.sub(rb'//.*|/\*.*?\*/|<\S*>|"\S*"|\bdefined\b', b"", b"\n".join(conditions))
    return [name.decode() for name in re.findall(rb"\b[A-Za-z_]\w*", code)]


def check_defines(source: Path, host: Binary) -> None:
    unknowable = re.compile(_UNKNOWABLE + _UNKNOWABLE_IN.get(library_name(host), ""))
    for name in filter(unknowable.fullmatch, tested_macros(source.read_bytes())):
        raise OverlayRefused(source, f"it depends on {name}, whose value in the wheel is not known")
