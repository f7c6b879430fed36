"""Which source file a function was compiled from, in a library that has no debug info."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.symbols.binary import Binary

_VARIANT = re.compile(r"(.*\.cpp)\.([A-Z][A-Z0-9]*)\.cpp")
_IN_TREE = re.compile(r"(?:^|/)((?:aten/src|c10|torch/csrc|caffe2)/.*)")
_LONGEST_PATH = 512


@dataclass(frozen=True)
class Origin:
    # From the top of the source tree if the library tells that much, and else a bare name.
    path: str
    # "AVX2", for a file that is compiled once for each kind of CPU.
    variant: str
    unit: int


def origins(binary: Binary, function: Symbol) -> list[Origin]:
    """One, or two if the function lies on the border between two files and neither claims it."""
    index = binary.index
    # Only file-local symbols say whose they are, but most functions have a local cold part.
    cold = [] if function.unit else index.named([function.name + ".cold"])
    units = [each.unit for each in (function, *cold) if each.unit][:1]
    units = units or list(filter(None, dict.fromkeys(index.units_around(function.address))))
    found = []
    for unit in units:
        name = index.unit_name(unit)
        name, variant = match.groups() if (match := _VARIANT.fullmatch(name)) else (name, "")
        if own := _named_path(binary, [function], name):
            return [Origin(own, variant, unit)]
        found.append(Origin(_named_path(binary, index.in_unit(unit), name) or name, variant, unit))
    return found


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
