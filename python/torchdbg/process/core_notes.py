"""The structures of an x86-64 core file: its segments, and the notes that describe the process."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SEGMENT = struct.Struct("<IIQQQQQQ")
MAGIC = b"\x7fELF"
LOAD, NOTE = 1, 4
EXECUTABLE = 1

_NOTE_HEAD = struct.Struct("<III")
_STATUS, _PROCESS, _AUXILIARY, _SIGNAL, _FILES = 1, 3, 6, 0x53494749, 0x46494C45
_DELETED = " (deleted)"


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    # How much of it is in the file, and how much in memory.
    stored: int
    size: int
    alignment: int


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str


@dataclass
class Notes:
    pid: int = 0
    parent: int = 0
    owner: tuple[int, int] = (0, 0)
    # The first 80 bytes of its command line.
    command: str = ""
    tids: list[int] = field(default_factory=list)
    signal: int = 0
    # The address that the processor refused, if it was the processor that raised the signal.
    fault_address: int | None = None
    auxiliary: dict[int, int] = field(default_factory=dict)
    mappings: list[Mapping] = field(default_factory=list)

    @property
    def tid(self) -> int:
        """The thread that took the signal comes first."""
        return self.tids[0] if self.tids else 0


def segments(table: bytes) -> list[Segment]:
    whole = table[: len(table) // SEGMENT.size * SEGMENT.size]
    return [Segment(*fields) for fields in SEGMENT.iter_unpack(whole)]


def read_notes(data: bytes) -> Notes:
    """As many as are whole. Raises struct.error for one that is malformed."""
    notes = Notes()
    for kind, body in _split(data):
        if kind == _STATUS:
            number, tid = struct.unpack_from("<12xH18xI", body)
            notes.signal = notes.signal if notes.tids else number
            notes.tids.append(tid)
        elif kind == _PROCESS:
            user, group, notes.pid, notes.parent, words = struct.unpack_from("<16x4I24x80s", body)
            notes.owner, notes.command = (user, group), os.fsdecode(words.split(b"\0")[0].strip())
        elif kind == _SIGNAL:
            number, code, address = struct.unpack_from("<i4xi4xQ", body)
            # Codes from 128 up are the kernel's own, and come with no address.
            if number == notes.signal and 0 < code < 128 and notes.fault_address is None:
                notes.fault_address = address
        elif kind == _AUXILIARY:
            notes.auxiliary = dict(struct.iter_unpack("<QQ", body))
        elif kind == _FILES:
            notes.mappings = sorted(_mappings(body))
    return notes


def _split(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + _NOTE_HEAD.size <= len(data):
        name_size, size, kind = _NOTE_HEAD.unpack_from(data, position)
        name = position + _NOTE_HEAD.size
        start = name + (name_size + 3) // 4 * 4
        if start + size > len(data):
            return
        if data[name : name + name_size] == b"CORE\0":
            yield kind, data[start : start + size]
        position = start + (size + 3) // 4 * 4


def _mappings(body: bytes) -> Iterator[Mapping]:
    count, page_size = struct.unpack_from("<QQ", body)
    end_of_table = 16 + 24 * count
    places = struct.iter_unpack("<3Q", body[16:end_of_table])
    for (start, end, page), name in zip(places, body[end_of_table:].split(b"\0"), strict=False):
        yield Mapping(start, end, page * page_size, os.fsdecode(name).removesuffix(_DELETED))
