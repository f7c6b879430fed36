"""The flags that compile one file as the wheel's own build did, but for debugging."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from torchdbg.overlay.compiler import CompileError, Compiler
from torchdbg.overlay.model import OverlayRefused
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.tree import FETCHED_HEADERS, SourceTree

_KEPT_FROM_WHEEL = re.compile(
    r"-D|-f(abi-version|aligned-new|no-math-errno|no-trapping-math|visibility-inlines-hidden)"
)
FOR_DEBUGGING = (
    "-O0",
    "-g",
    "-w",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    # Without it, classes such as TensorImpl have no members in the debugger.
    "-femit-class-debug-always",
    # See binding.py.
    "-mcmodel=medium",
    "-mlarge-data-threshold=0",
)
# PyTorch's build sets these for libtorch_cpu.so on Linux, and torch.__config__ does not show them.
_TARGET_DEFINES = (
    "AT_PER_OPERATOR_HEADERS",
    "CAFFE2_BUILD_MAIN_LIB",
    "FMT_HEADER_ONLY=1",
    "HAVE_AVX2_CPU_DEFINITION",
    "HAVE_AVX512_CPU_DEFINITION",
    "HAVE_MALLOC_USABLE_SIZE=1",
    "HAVE_MMAP=1",
    "HAVE_SHM_OPEN=1",
    "HAVE_SHM_UNLINK=1",
    "MINIZ_DISABLE_ZIP_READER_CRC32_CHECKS",
    "USE_EXTERNAL_MZCRC",
    "_FILE_OFFSET_BITS=64",
)
# These it sets for some wheels or some files, and nothing in a wheel says which.
_UNKNOWABLE = re.compile(
    rb"^[ \t]*#[ \t]*(?:if|elif)(?:.*\\\n)*.*?\b(BLAS_HAS_\w+|MKL_HAS_\w+|ONEDNN_UKERNEL_\w+"
    rb"|TORCH_ENABLE_LLVM|USE_C10D_UCC|USE_CUDA|USE_MIMALLOC\w*)\b",
    re.MULTILINE,
)
# After the wheel's own headers: the tree, its submodules, and what stands in for them.
_TREE_INCLUDES = (
    "aten/src",
    ".",
    "aten/src/ATen/native/quantized/cpu/qnnpack/include",
    "aten/src/ATen/native/quantized/cpu/qnnpack/src",
    "third_party/fmt/include",
    "third_party/FP16/include",
    "third_party/fbgemm/include",
    "third_party/ideep/include",
    "third_party/ideep/mkl-dnn/include",
    FETCHED_HEADERS,
)
_LINE_MARKER = re.compile(r'^# \d+ "(.*)"[ \d]*\n', re.MULTILINE)


@dataclass(frozen=True)
class WheelBuild:
    """What the installed torch says of how it was built."""

    config: str
    cxx11_abi: bool
    features: list[str]

    @classmethod
    def of(cls, torch: TorchInstall) -> "WheelBuild":
        answer = torch.probe("build")
        return cls(answer["config"], answer["cxx11_abi"], answer["features"])

    def find(self, pattern: str) -> str:
        match = re.search(pattern, self.config)
        return match[1] if match else ""

    @property
    def flags(self) -> list[str]:
        listed = shlex.split(self.find(r"CXX_FLAGS=(.*?), [A-Z_]+="))
        standard = self.find(r"C\+\+ Version: 20(\d\d)") or "17"
        return [
            f"-std=gnu++{standard}",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(self.cxx11_abi)}",
            *(["-fopenmp"] if self.find(r"USE_OPENMP=(ON|1)") else []),
            *(f"-D{feature}" for feature in self.features),
            *filter(_KEPT_FROM_WHEEL.match, listed),
        ]

    def names_lambdas_like(self, compiler: Compiler) -> bool:
        """GCC 13 changed how lambdas are numbered, so one name can mean two different ones."""
        pinned = self.find(r"-fabi-version=(\d+)")
        theirs = self.find(r"GCC (\d+)")
        return bool(pinned or (theirs and (int(theirs) >= 13) == (compiler.major >= 13)))


def compile_flags(torch: TorchInstall, tree: SourceTree) -> list[str]:
    folders = [torch.include, torch.include / "torch/csrc/api/include"]
    folders += [tree.root / folder for folder in _TREE_INCLUDES]
    return [
        *WheelBuild.of(torch).flags,
        *FOR_DEBUGGING,
        *(f"-D{define}" for define in _TARGET_DEFINES),
        *(f"-I{folder}" for folder in folders if folder.is_dir()),
    ]


def check_defines(source: Path) -> None:
    if tested := _UNKNOWABLE.search(source.read_bytes()):
        name = tested[1].decode()
        raise OverlayRefused(source, f"it depends on {name}, whose value in the wheel is not known")


def without_missing_libraries(
    compiler: Compiler, flags: list[str], source: Path, missing: list[str], scratch: Path
) -> list[str]:
    """Drop the defines that ask for missing headers, if the file's own code stays the same.

    Without USE_FBGEMM, say, a file may well compile, and then run another path than the wheel's.
    """
    refusal = OverlayRefused(
        source,
        f"it needs the header {missing[0]}, which neither the wheel nor the source tree has "
        "(in a checkout, run `git submodule update --init --recursive`)",
    )
    reduced, still_missing = flags, missing
    optional = [flag for flag in flags if flag.startswith("-DUSE_")]
    # Try first the define that is named like the header.
    optional.sort(key=lambda flag: flag.rpartition("_")[2].lower() not in missing[0].lower())
    for define in optional:
        trial = [flag for flag in reduced if flag != define]
        remaining = compiler.headers(trial, source)[1]
        if set(remaining) < set(still_missing):
            reduced, still_missing = trial, remaining
        if not still_missing:
            break
    else:
        raise refusal

    blanks = scratch / "blank-headers"
    for name in missing:
        if ".." in Path(name).parts:
            raise refusal
        (blanks / name).parent.mkdir(parents=True, exist_ok=True)
        (blanks / name).touch()
    try:
        as_built = _own_code(compiler, [*flags, f"-I{blanks}"], source)
    except CompileError as error:
        raise refusal from error
    if as_built != _own_code(compiler, reduced, source):
        raise refusal
    return reduced


def _own_code(compiler: Compiler, flags: list[str], source: Path) -> list[str]:
    """The words of the file itself after preprocessing, without those of its headers."""
    _, *pieces = _LINE_MARKER.split(compiler.run([*flags, "-E", source]))
    own = (text for name, text in zip(pieces[::2], pieces[1::2], strict=True) if name == pieces[0])
    return " ".join(own).split()
