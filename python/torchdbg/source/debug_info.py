"""The files that a torch with debug info was built from, and where they are now."""

import functools
import mmap
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.process.torch_install import TorchInstall
from torchdbg.symbols.binary import Binary

_LANDMARK = b"/aten/src/ATen/native/RNN.cpp\0"
_LONGEST_PATH = 4096


def _text_ending(binary: Binary, sections: tuple[str, ...], ending: bytes) -> bytes | None:
    """What comes before `ending`, in the first string that has it."""
    with open(binary.path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for section in filter(None, map(binary.section, sections)):
            end = data.find(ending, section.offset, section.offset + section.size)
            if end >= 0:
                return data[max(end - _LONGEST_PATH, section.offset) : end].rpartition(b"\0")[2]
    return None


def built_in(torch: TorchInstall) -> Path | None:
    """The top of the source tree as the compiler saw it, if this torch has debug info."""
    try:
        binary = torch.main_library
    except TorchdbgError:
        return None  # Whatever needs the library will say so.
    return _top_of(binary) if binary.has_debug_info else None


@functools.cache
def _top_of(binary: Binary) -> Path | None:
    top = _text_ending(binary, (".debug_line_str", ".rodata", ".debug_str"), _LANDMARK)
    return Path(top.decode(errors="surrogateescape")) if top and top.startswith(b"/") else None


def likely_roots(torch: TorchInstall) -> list[Path]:
    """A develop install lies in its tree, and has moved if the tree has."""
    top = built_in(torch)
    return [torch.package.parent, top] if top else []


@functools.cache
def has_lines_of(binary: Binary, name: str) -> bool:
    """A build may have debug info for a few files only."""
    # Before DWARF 5 the line tables hold the names themselves.
    section = ".debug_line_str" if binary.section(".debug_line_str") else ".debug_line"
    ending = name.encode(errors="surrogateescape") + b"\0"
    return any(
        _text_ending(binary, (section,), lead + ending) is not None for lead in (b"\0", b"/")
    )
