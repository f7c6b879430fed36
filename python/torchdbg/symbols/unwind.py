"""Copies of libraries that hold only what gdb needs to unwind through them.

Given libtorch_cpu.so itself, gdb spends seconds and over half a gigabyte demangling its symbols.
Given this copy it has no symbols to read; frames get their names from our own index.
"""

import struct
from pathlib import Path

from torchdbg import cache
from torchdbg.symbols.binary import SECTION_LOADED, SECTION_THREAD_LOCAL, Binary

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_PROGBITS, _STRTAB, _NOBITS = 1, 3, 8
_SHARED_OBJECT, _X86_64 = 3, 62


def unwind_copy(binary: Binary) -> Path:
    def build(draft: Path) -> None:
        (draft / binary.path.name).write_bytes(_contents(binary))

    return cache.entry("unwind", cache.key(binary.identity), build) / binary.path.name


def _contents(binary: Binary) -> bytes:
    body = bytearray()
    names = bytearray(b"\0.shstrtab\0")
    headers = [bytes(_SECTION.size)]

    def add(name: int, kind: int, flags: int, address: int, size: int, data: bytes) -> None:
        offset = _HEADER.size + len(body)
        headers.append(_SECTION.pack(name, kind, flags, address, offset, size, 0, 0, 1, 0))
        body.extend(data + bytes(-len(data) % 8))

    for section in binary.sections:
        if section.flags & (SECTION_LOADED | SECTION_THREAD_LOCAL) != SECTION_LOADED:
            continue
        data = binary.read(section.address, section.size) if section.name == ".eh_frame" else b""
        kind = _PROGBITS if data else _NOBITS
        add(len(names), kind, section.flags & 7, section.address, section.size, data)
        names += section.name.encode() + b"\0"
    add(1, _STRTAB, 0, 0, len(names), bytes(names))

    table = _HEADER.size + len(body)
    sizes = (_HEADER.size, 0, 0, _SECTION.size, len(headers), len(headers) - 1)
    header = _HEADER.pack(b"\x7fELF\2\1\1", _SHARED_OBJECT, _X86_64, 1, 0, 0, table, 0, *sizes)
    return header + body + b"".join(headers)
