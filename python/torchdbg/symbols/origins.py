"""Which source file a function was compiled from, in a library that has no debug info."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.symbols.binary import Binary

_VARIANT = re.compile(r"(.*\.cpp)\.([A-Z][A-Z0-9]*)\.cpp")
_IN_TREE = re.compile(r"(?:^|/)((?:aten/src|c10|torch/csrc|caffe2)/.*)")
_CUDA_UNIT = re.compile(r"tmpxft_\w+-\d+_([^.]*)\..*cudafe1\.cpp")
_LONGEST_PATH = 512
_REACH = 8192
_MOST_CANDIDATES = 6


@dataclass(frozen=True)
class Origin:
    # From the top of the source tree if the library tells that much, and else a bare name.
    path: str
    # "AVX2", for a file that is compiled once for each kind of CPU.
    variant: str
    unit: int


def origins(binary: Binary, function: Symbol) -> list[Origin]:
    """One, or a few if the function lies where files meet and none of them claims it."""
    index, found = binary.index, []
    for unit in _units(binary, function):
        name = _CUDA_UNIT.sub(r"\1.cu", index.unit_name(unit))
        name, variant = match.groups() if (match := _VARIANT.fullmatch(name)) else (name, "")
        if own := _named_path(binary, [function], name):
            return [Origin(own, variant, unit)]
        found.append(Origin(_named_path(binary, index.in_unit(unit), name) or name, variant, unit))
    return found


def _units(binary: Binary, function: Symbol) -> Sequence[int]:
    """Only local symbols say whose they are, but most functions have a local cold part.

    For the rest: the linker lays files out in the order of their numbers.
    """
    if function.unit:
        return [function.unit]
    index = binary.index
    below, above = _neighbours(binary, function)
    colds = index.named([each.name + ".cold" for each in (function, *below, *above)])
    units = {each.name.removesuffix(".cold"): each.unit for each in colds if each.unit}
    if function.name in units:
        return [units[function.name]]
    first, last = index.units_around(function.address)
    first = next(filter(None, (each.unit or units.get(each.name) for each in below)), first)
    last = next(filter(None, (each.unit or units.get(each.name) for each in above)), last)
    if first and 0 <= last - first < _MOST_CANDIDATES:
        return range(first, last + 1)
    return list(filter(None, (first, last)))


def _neighbours(binary: Binary, function: Symbol) -> tuple[list[Symbol], list[Symbol]]:
    """The functions on each side, nearest first."""
    found = {}
    address: int | None = function.address - _REACH
    while address is not None and address < function.address + function.size + _REACH:
        if (each := binary.index.at(max(address, 0))) and each.is_function:
            found[each.address] = each
        address = binary.index.next_address(max(address, 0))
    below = [each for at, each in found.items() if at < function.address]
    return below[::-1], [each for at, each in found.items() if at > function.address]


def _named_path(binary: Binary, functions: list[Symbol], name: str) -> str | None:
    """Error checks pass __FILE__ along, which tells apart the files that share a name."""
    seen: set[int] = set()
    for function in (each for each in functions if each.is_function):
        code = binary.read(function.address, function.size)
        for _, target in machine.address_loads(code, function.address):
            if target not in seen:
                seen.add(target)
                text = binary.read(target, _LONGEST_PATH).partition(b"\0")[0].decode("latin-1")
                if PurePosixPath(text).name == name and (path := _IN_TREE.search(text)):
                    return None if "/../" in path[1] else path[1]
    return None
