from collections.abc import Sequence
from os import PathLike

CALL_STUB: bytes
CALL_STUB_RETURN: int

def demangle(symbol: str, /) -> str: ...
def leading_name(symbol: str, /) -> str: ...

class Section:
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int

class Segment:
    type: int
    flags: int
    address: int
    offset: int
    size: int

class Symbol:
    name: str
    address: int
    size: int
    exported: bool
    unit: int
    is_function: bool
    is_thread_local: bool
    is_strong: bool

class ElfIndex:
    """Documented in csrc/symbols/elf_index.h."""

    sections: list[Section]
    segments: list[Segment]
    has_symtab: bool
    def __init__(self, path: str | PathLike[str], /) -> None: ...
    def needed(self) -> list[str]: ...
    def at(self, address: int, /) -> Symbol | None: ...
    def next_address(self, address: int, /) -> int | None: ...
    def named(self, names: Sequence[str], /) -> list[Symbol]: ...
    def functions_containing(self, text: str, /) -> list[Symbol]: ...
    def function_names(self) -> list[str]: ...
    def exported(self, thread_locals: bool, limit: int, /) -> list[Symbol]: ...
    def units(self, file_name: str, /) -> list[int]: ...
    def unit_name(self, unit: int, /) -> str: ...
    def units_around(self, address: int, /) -> tuple[int, int]: ...
    def in_unit(self, unit: int, /) -> list[Symbol]: ...
