"""Recipes for PyTorch's own files: from a source tree, or generated."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.overlay import flags as wheel_flags
from torchdbg.overlay.model import OverlayRefused
from torchdbg.overlay.originals import Originals
from torchdbg.overlay.recipe import Recipe
from torchdbg.overlay.variants import variants_that_run
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.libraries import why_out_of_reach
from torchdbg.source.tree import SourceMismatch, SourceTree
from torchdbg.symbols.binary import Binary

# Their code is in libraries of their own, or in none.
_OTHER_FOLDERS = frozenset(
    ["benchmarks", "cuda", "cudnn", "hip", "metal", "miopen", "mps", "test", "vulkan", "xpu"]
)


@dataclass(frozen=True)
class WheelRecipe(Recipe):
    # A generated file needs none.
    tree: SourceTree | None

    @property
    def _is_generated(self) -> bool:
        return self.tree is None or not self.source.is_relative_to(self.tree.root)

    def check_headers(self, headers: list[Path], edited: bool) -> list[Path]:
        if self.tree is None:
            return []
        root, include = self.tree.root, self.torch.include
        installed = [each for each in headers if each.is_relative_to(include)]
        try:
            self.tree.check_headers(self.torch, installed)
        except SourceMismatch as error:
            if not edited:
                raise
            raise TorchdbgError(f"{_HEADER_ADVICE}: {error.evidence}. Undo that edit.") from error
        own = [each for each in headers if each.is_relative_to(root)]
        if edited and (changed := Originals(self.torch, self.tree).changed(own)):
            raise TorchdbgError(f"{_HEADER_ADVICE}: {changed[0]} was edited. Undo that edit.")
        # The compiler never reads the tree's copy of an installed header.
        twins = (
            top / each.relative_to(include)
            for each in installed
            for top in (root, root / "aten/src")
        )
        return [each for each in twins if each.exists()]

    def original_text(self) -> bytes | None:
        if self.tree is None or self._is_generated:
            return None
        return Originals(self.torch, self.tree).text(self.source)

    def mismatch(self, evidence: str) -> TorchdbgError:
        if self.tree is None or self._is_generated:
            return OverlayRefused(self.source, f"torchgen did not write the wheel's: {evidence}")
        error = SourceMismatch(self.tree, self.torch, evidence)
        error.args = (f"{error} If you have edited the file, `reload {self.label}` runs the edit.",)
        return error

    def advice_for_missing(self, header: str) -> str:
        pip = f"{shlex.quote(str(self.torch.interpreter.path))} -m pip install"
        if header.startswith("mkl"):
            version = wheel_flags.WheelBuild.of(self.torch).find(r"Library Version (\d+\.\d+)")
            return f"`{pip} 'mkl-include=={version}.*'` gives it"
        if header == "Python.h":
            return "it comes with Python's development files: `apt install python3-dev`"
        if header.startswith("numpy/"):
            return f"`{pip} numpy` gives it"
        if re.match(r"cu(da|blas|sparse|solver|dnn|fft)|nccl", header):
            return "it is NVIDIA's, and no part of PyTorch's source"
        if reason := why_out_of_reach(header):
            return reason
        if self.tree is None:
            return "`torchdbg source fetch` gets the source"
        if header.startswith(("ATen/", "torch/")):
            return "PyTorch's build generates it, and the wheel does not install it"
        return (
            f"`torchdbg source fetch {self.label}` gets the submodules that it needs; "
            "in a checkout of your own, run `git submodule update --init --recursive`"
        )


_HEADER_ADVICE = "a header cannot be reloaded, since other files were compiled with it too"


def recipes(
    torch: TorchInstall, tree: SourceTree | None, root: Path, source: Path, variant: str | None
) -> list[Recipe]:
    """One for each variant of the file that may run. `root` is the top of the file's own tree."""
    relative = source.relative_to(root)
    host = _host(torch, root, relative)
    if not host.index.has_symtab:
        raise OverlayRefused(source, f"{host.path} was stripped of its symbols")
    variants = variants_that_run(torch, host, source, variant)
    # A file with no local symbols leaves no name in the library.
    is_named = bool(variants and host.index.units(variants[0].unit_name(source)))
    if not variants or not (is_named or _OTHER_FOLDERS.isdisjoint(relative.parts)):
        raise OverlayRefused(source, f"it is not one of the files in {host.path.name}")
    wheel_flags.check_defines(source, host)
    folders = [root / "aten/src", root, *(tree.include_folders if tree else [])]
    folders.append(root / "third_party/valgrind-headers")
    flags = wheel_flags.compile_flags(torch, host, list(dict.fromkeys(folders)))
    built_by = int(wheel_flags.WheelBuild.of(torch).gcc or 0)
    return [
        WheelRecipe(
            torch=torch,
            source=source,
            label=str(relative),
            host=host,
            flags=[*flags, *each.flags],
            unit_name=each.unit_name(source),
            variant=each.name,
            built_by=built_by,
            tree=tree,
        )
        for each in variants
    ]


def _host(torch: TorchInstall, root: Path, relative: Path) -> Binary:
    main = torch.main_library
    by_name = {wheel_flags.library_name(each): each for each in torch.core_libraries}
    if relative.parts[0] == "c10":
        return by_name.get("c10", main)
    python = by_name.get("torch_python")
    if python is None or not relative.match("*.cpp"):
        return main
    in_python, in_main = (bool(each.index.units(relative.name)) for each in (python, main))
    if in_python != in_main:
        return python if in_python else main
    # Both have an init.cpp and a utils.cpp.
    lists = root / "build_variables.bzl"
    text = lists.read_text(errors="replace") if lists.is_file() else ""
    bindings = re.findall(r"^libtorch_python\w* = .*?^\]", text, re.MULTILINE | re.DOTALL)
    return python if any(f'"{relative}"' in each for each in bindings) else main
