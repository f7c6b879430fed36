"""An executable or shared library on disk."""

import functools
import os
from pathlib import Path

from torchdbg import cache
from torchdbg._native import ElfIndex, Section, Segment
from torchdbg.errors import TorchdbgError

SECTION_LOADED = 2
SECTION_THREAD_LOCAL = 0x400
_SEGMENT_LOAD = 1
_SEGMENT_EXECUTABLE = 1


class Binary:
    """Addresses here are the file's own; a process adds its load bias to them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.identity = cache.file_identity(path)
            self.index = ElfIndex(path)
        except (OSError, RuntimeError) as error:
            raise TorchdbgError(f"cannot read the symbols of {path}: {error}") from error
        self._starting: dict[str, list[int]] = {}
        self.sections = self.index.sections
        self.segments = [each for each in self.index.segments if each.type == _SEGMENT_LOAD]

    @property
    def has_debug_info(self) -> bool:
        return self.section(".debug_info") is not None

    @property
    def code_segments(self) -> list[Segment]:
        return [each for each in self.segments if each.flags & _SEGMENT_EXECUTABLE]

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def section_at(self, address: int) -> Section | None:
        for section in self.sections:
            in_memory = section.flags & (SECTION_LOADED | SECTION_THREAD_LOCAL) == SECTION_LOADED
            if in_memory and 0 <= address - section.address < section.size:
                return section
        return None

    def read(self, address: int, size: int) -> bytes:
        """The file's bytes for an address, up to the end of its section."""
        section = self.section_at(address)
        if section is None:
            return b""
        start = address - section.address
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), min(size, section.size - start), section.offset + start)

    def functions_starting(self, prefix: str) -> list[int]:
        """The entries of those whose mangled names begin so. The answer is remembered."""
        if prefix not in self._starting:
            found = self.index.functions_containing(prefix)
            self._starting[prefix] = [
                each.address
                for each in found
                if each.name.startswith(prefix) and "." not in each.name
            ]
        return self._starting[prefix]

    def address_of(self, name: str) -> int | None:
        return next((symbol.address for symbol in self.index.named([name])), None)


def open_binary(path: Path) -> Binary:
    """The file as it is now. Its index is shared by all who ask."""
    try:
        return _open(*cache.file_identity(path))
    except OSError as error:
        raise TorchdbgError(f"cannot read {path}: {error.strerror}") from error


@functools.cache
def _open(path: str, _size: int, _modified: int) -> Binary:
    return Binary(Path(path))
