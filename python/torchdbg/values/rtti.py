"""The class of a polymorphic C++ object, from its run-time type information (Itanium ABI)."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchdbg.values.memory import Memory

_MOST_BASES = 8
_LENGTH = re.compile(r"\d{1,3}")


def class_names(memory: Memory, address: int) -> Iterator[str]:
    """The `lineage` of an object's class, without namespaces."""
    return map(unqualified, lineage(memory, memory.word(memory.word(address) - 8)))


def lineage(memory: Memory, type_info: int) -> Iterator[str]:
    """The mangled names of a class, and of its bases while inheritance is single.

    Past the last base lies other data, so stop at the class you want. Raises ReadError.
    """
    for _ in range(_MOST_BASES):
        yield memory.c_string(memory.word(type_info + 8)).lstrip("*")
        type_info = memory.word(type_info + 16)


def class_name(memory: Memory, address: int) -> str:
    return next(class_names(memory, address))


def unqualified(mangled: str) -> str:
    """The last name before any template arguments: `N3c1010TensorImplE` gives `TensorImpl`."""
    name, rest = "", mangled.lstrip("*N")
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name
