"""The user's own C++ extensions, among the libraries of a process."""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torchdbg import cache
from torchdbg._native import Symbol
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.overlay.workshop import Workshop
from torchdbg.process.memory import Module
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary
from torchdbg.symbols.names import short_name

_NEVER = re.compile(r"^/(usr/)?lib(64)?/(?!python)|/lib-dynload/|/site-packages/nvidia/")
DEFINITION = re.compile(r"\b(\w+)\s*\((?:[^;(){}]|\([^;()]*\)|\{\})*\)[^;(){}=]*\{")
_OTHERS_NAMESPACE = re.compile(r"(std|__gnu_cxx|c10|at|torch|caffe2|pybind11|fmt)::")
_OPTIMISED = re.compile(rb"GNU C\+\+[^\0]* -O[123sf]")


@dataclass(frozen=True)
class Extension:
    binary: Binary
    sources: tuple[Path, ...]

    @functools.cached_property
    def functions(self) -> list[tuple[Symbol, Path]]:
        """Those that the user wrote, each with its file."""
        found = []
        for source in self.sources:
            for name in set(DEFINITION.findall(source.read_text(errors="replace"))):
                for symbol in self.binary.index.functions_containing(name):
                    full = short_name(symbol.name)
                    is_own = full.rpartition("::")[2] == name and "." not in symbol.name
                    if is_own and not _OTHERS_NAMESPACE.match(full):
                        found.append((symbol, source))
        return found

    @functools.cached_property
    def is_debug_build(self) -> bool:
        """Whether its own lines and variables are as good as an overlay's."""
        strings = self.binary.section(".debug_str")
        if strings is None or not self.binary.has_debug_info:
            return False
        with open(self.binary.path, "rb") as file:
            file.seek(strings.offset)
            return not _OPTIMISED.search(file.read(strings.size))


class Extensions:
    def __init__(self, torch: Callable[[], TorchInstall], workshop: Workshop) -> None:
        self._torch = torch
        self._workshop = workshop
        self._judged: dict[Path, Extension | None] = {}

    def among(self, modules: Iterable[Module]) -> list[tuple[Module, Extension]]:
        """Those whose source is at hand."""
        judged = ((module, self.of(module)) for module in modules)
        return [(module, extension) for module, extension in judged if extension]

    def of(self, module: Module) -> Extension | None:
        if module.path not in self._judged:
            self._judged[module.path] = self._judge(module)
        return self._judged[module.path]

    def _judge(self, module: Module) -> Extension | None:
        path = module.path
        is_ours = any(map(path.is_relative_to, (self._torch().package, cache.root().resolve())))
        is_torchs = path.name.startswith(("libtorch", "libc10", "libshm"))
        if is_ours or is_torchs or not path.is_absolute() or _NEVER.search(str(path)):
            return None
        try:
            if any(
                name.startswith(("libc10", "libtorch")) for name in module.binary.index.needed()
            ):
                sources = tuple(each.resolve() for each in self._workshop.extension_sources(path))
                return Extension(module.binary, sources) if sources else None
        except Cancelled:
            raise
        except TorchdbgError:
            pass
        return None
