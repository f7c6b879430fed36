"""Evidence, from the wheel's machine code, that a source file is the one it was built from."""

import re
from collections.abc import Iterable

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.symbols.binary import Binary

# A call's arguments are set up within this many bytes of each other.
_WINDOW = 64
_LONGEST_PATH = 512


def line_evidence(
    host: Binary, functions: Iterable[Symbol], relative_path: str, lines: set[int]
) -> tuple[int, int]:
    """How many of the wheel's uses of the file's path lie beside one of `lines`, of how many.

    Checks and warnings pass __FILE__ and __LINE__ together, so the same source gives the same
    line numbers. An edit that moves no line cannot be seen this way.
    """
    path = re.compile(rb'[^\0"]*' + re.escape(relative_path.encode()) + rb"\0")
    is_path: dict[int, bool] = {}
    agreeing = total = 0
    for address, size in {(each.address, each.size) for each in functions if each.is_function}:
        code = host.read(address, size)
        for offset, target in machine.address_loads(code, address):
            if target not in is_path:
                is_path[target] = bool(path.match(host.read(target, _LONGEST_PATH)))
            if is_path[target]:
                nearby = code[max(offset - _WINDOW, 0) : offset + _WINDOW]
                constants = machine.small_constants(nearby)
                agrees = not lines.isdisjoint(constants)
                # With no likely line number beside it, a use says nothing: it was set far off.
                total += agrees or any(_may_be_line(each, lines) for each in constants)
                agreeing += agrees
    return agreeing, total


def _may_be_line(constant: int, lines: set[int]) -> bool:
    """Counts are small, and sizes and offsets are multiples of eight."""
    return 16 < constant < max(lines, default=0) + 1000 and constant % 8 != 0
