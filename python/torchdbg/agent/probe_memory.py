"""Searching a probe's own memory. The text of this file is put in place of each import of it."""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False  # Importing typing would be a third of the quickest probe's time.
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

MEMORY = os.open("/proc/self/mem", os.O_RDONLY)


class NotFound(Exception):
    """The argument names the field."""


def peek(address: int, size: int) -> bytes:
    """Memory, or zeros where there is none: a wrong guess must not crash the probe."""
    try:
        return os.pread(MEMORY, size, address).ljust(size, b"\0")
    except (OSError, OverflowError):
        return bytes(size)


def word(address: int) -> int:
    return int.from_bytes(peek(address, 8), "little")


def class_name(address: int) -> bytes:
    """The mangled name of a polymorphic C++ object's class."""
    return peek(word(word(word(address) - 8) + 8), 128).partition(b"\0")[0]


def only(what: str, candidates: Iterable[Any]) -> Any:
    found = list(candidates)
    if len(found) != 1:
        raise NotFound(f"{what} ({len(found)} candidates)")
    return found[0]


def offsets(samples: Sequence[tuple[int, bytes]], size: int, step: int = 8) -> list[int]:
    """Where each (address, contents) sample has its contents."""
    return [
        offset
        for offset in range(0, size, step)
        if all(peek(address + offset, len(data)) == data for address, data in samples)
    ]


def find(what: str, samples: Iterable[tuple[int, int]], size: int = 256) -> int:
    packed = [(address, struct.pack("q", value)) for address, value in samples]
    return int(only(what, offsets(packed, size)))
