"""Whether a value is only what was on the stack before its variable's initialiser has run.

A printer is given a value and no name, so the variable is found by its address.
"""

import functools
from typing import NamedTuple

import gdb

from torchdbg.gdb.inside import scopes

_REFERENCES = (gdb.TYPE_CODE_REF, gdb.TYPE_CODE_RVALUE_REF)


class _Variable(NamedTuple):
    name: str
    # For a reference, where it leads.
    start: int
    size: int
    is_reference: bool
    is_made: bool


def is_reference(kind: gdb.Type) -> bool:
    return kind.strip_typedefs().code in _REFERENCES


def check(value: gdb.Value) -> tuple[bool, list[str]]:
    """Whether it surely is; and else the uninitialised references that happen to lead to it."""
    address = _address(value)
    if address is None:
        return False, []
    frame = gdb.selected_frame()
    variables = _variables(frame.pc(), int(frame.read_register("sp")), frame.level())
    holders = (v for v in variables if not v.is_reference and 0 <= address - v.start < v.size)
    if not all(each.is_made for each in holders):
        return True, []
    references = [each for each in variables if each.is_reference and each.start == address]
    unmade = [each.name for each in references if not each.is_made]
    return is_reference(value.type) and 0 < len(unmade) == len(references), unmade


@functools.lru_cache(maxsize=1)
def _variables(*_key: int) -> list[_Variable]:
    frame, found = gdb.selected_frame(), []
    for symbol, block in scopes.variables(frame):
        if (
            symbol.needs_frame
            and (kind := symbol.type)
            and (start := _address(symbol.value(frame)))
        ):
            is_made = scopes.is_made(symbol, block, frame)
            found.append(_Variable(symbol.name, start, kind.sizeof, is_reference(kind), is_made))
    return found


gdb.events.cont.connect(lambda _: _variables.cache_clear())


def _address(value: gdb.Value) -> int | None:
    try:
        pointer = (value.referenced_value() if is_reference(value.type) else value).address
        return None if pointer is None else int(pointer)
    except gdb.error:
        return None
