"""Decode a code object's line table. Positions count two-byte code units; line 0 means none."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_NO_LINE_DELTA = -128
_ONE_LINE_FORMS = range(10, 13)
_NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 13, 14, 15


def line_at(table: bytes, first_line: int, position: int, *, has_columns: bool) -> int:
    if position < 0:
        return first_line
    end = 0
    for length, line in (_locations if has_columns else _pairs)(table, first_line):
        end += length
        if position < end:
            return line
    return 0


def _pairs(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    for length, delta in struct.iter_unpack("Bb", table[: len(table) // 2 * 2]):
        if delta == _NO_LINE_DELTA:
            yield length // 2, 0
        else:
            line += delta
            yield length // 2, line


def _locations(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    for offset, byte in enumerate(table):
        if not byte & 0x80:  # Only the first byte of an entry has the top bit.
            continue
        form = byte >> 3 & 15
        if form in _ONE_LINE_FORMS:
            line += form - _ONE_LINE_FORMS.start
        elif form in (_NO_COLUMNS, _LONG_FORM):
            line += _signed_varint(table[offset + 1 : offset + 8])
        yield (byte & 7) + 1, 0 if form == _NO_LOCATION else line


def _signed_varint(data: bytes) -> int:
    value = 0
    for count, byte in enumerate(data):
        value |= (byte & 63) << 6 * count
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
