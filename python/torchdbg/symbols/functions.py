"""Finding C++ functions by the names that users type."""

import difflib
import re
from collections.abc import Iterable

from torchdbg._native import Symbol
from torchdbg.symbols.binary import Binary
from torchdbg.symbols.names import parameter_list, short_name, shorten

# The compiler splits these off a function, and thunks lead into it: none is a call of its own.
_NOT_AN_ENTRY = re.compile(r"\.(cold|part)\b|^_ZT[hvc]")


def find_functions(binary: Binary, name: str) -> list[Symbol]:
    """Every function that `name` means. As in gdb, leading scopes may be left out."""
    wanted = shorten(name)
    absolute = wanted.startswith("::")
    wanted = wanted.removeprefix("::")
    # Operators, constructors and destructors are not spelled out in a symbol; their scopes are.
    spelled = [part for part in wanted.split("::") if re.fullmatch(r"(?!operator\b)\w+", part)]
    if not spelled:
        return []
    parameters = re.search(r"(?<!operator)\(.*\)", name.replace("(anonymous namespace)", ""))

    found: dict[int, Symbol] = {}
    for symbol in binary.index.functions_containing(spelled[-1]):
        if _NOT_AN_ENTRY.search(symbol.name) or not _spells(symbol.name, spelled[-1]):
            continue
        actual = short_name(symbol.name)
        if actual != wanted and (absolute or not actual.endswith("::" + wanted)):
            continue
        if parameters and _squeeze(parameters[0]) != _squeeze(parameter_list(symbol.name)):
            continue
        found.setdefault(symbol.address, symbol)
    return list(found.values())


def near_names(binaries: Iterable[Binary], name: str) -> list[str]:
    """A few names that the user may have meant, best first."""
    wanted = shorten(name)
    by_last_part: dict[str, list[str]] = {}
    for binary in binaries:
        for known in binary.index.function_names():
            by_last_part.setdefault(known.rpartition("::")[2], []).append(known)
    last_parts = difflib.get_close_matches(wanted.rpartition("::")[2], by_last_part, n=12)
    candidates = {known for part in last_parts for known in by_last_part[part]}

    def closeness(known: str) -> tuple[float, int, str]:
        same_depth = "::".join(known.split("::")[-wanted.count("::") - 1 :])
        return -difflib.SequenceMatcher(None, wanted, same_depth).ratio(), len(known), known

    return sorted(candidates, key=closeness)[:4]


def _spells(symbol: str, identifier: str) -> bool:
    return f"{len(identifier)}{identifier}" in symbol or not symbol.startswith("_Z")


def _squeeze(text: str) -> str:
    return "".join(text.split())
