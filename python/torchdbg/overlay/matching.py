"""Which of the wheel's functions and variables are the ones that a compiled file defines."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torchdbg import machine
from torchdbg._native import Symbol, demangle
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.model import OverlayRefused
from torchdbg.symbols.binary import Binary

_INITIALISER = re.compile(r"_GLOBAL__sub_I_|_Z\d+__static_initialization_and_destruction_")
# The overlay's objects use its own virtual tables, which lead to its own functions.
_VIRTUAL_TABLE = re.compile(r"_ZT[VTC]")
_OURS_ALONE = frozenset(["__dso_handle", "_GLOBAL_OFFSET_TABLE_"])
_GUARD_PREFIX = "_ZGV"
_LAMBDA = re.compile(r"Ul\w*E\d*_")


@dataclass(frozen=True)
class Original:
    binary: Binary
    symbol: Symbol


class Matching:
    def __init__(
        self,
        source: Path,
        unit_name: str,
        assembly: Assembly,
        host: Binary,
        libraries: list[Binary],
    ) -> None:
        self.source = source
        self.assembly = assembly
        self.host = host
        names = [*assembly.definitions, *assembly.aliases, *assembly.uses]
        self._in_host = host.index.named(names)
        self.unit = self._choose_unit(unit_name)
        self._shared: dict[str, Original] = {}
        for binary in (host, *(each for each in libraries if each is not host)):
            for symbol in self._in_host if binary is host else binary.index.named(names):
                # Another library's hidden symbols are its own affair.
                if symbol.exported or (binary is host and not symbol.unit):
                    self._shared.setdefault(symbol.name, Original(binary, symbol))
        self._local = {symbol.name: symbol for symbol in self.unit}

    def _choose_unit(self, name: str) -> list[Symbol]:
        """The file's local symbols. One name in eight is shared by several files."""
        strong = [each.address for each in self._in_host if each.name in self.assembly.strong]
        shared_names = Counter(each.unit for each in self._in_host)

        def unlikeliness(candidate: tuple[int, list[Symbol]]) -> tuple[int, int]:
            code = [each.address for each in candidate[1] if each.is_function]
            distances = (abs(ours - theirs) for ours in strong[:32] for theirs in code)
            return -shared_names[candidate[0]], min(distances, default=1 << 62)

        units = self.host.index.units(name)
        return min(((unit, self.host.index.in_unit(unit)) for unit in units), key=unlikeliness)[1]

    def original(self, name: str) -> Original | None:
        defined = name in self.assembly.definitions or name in self.assembly.aliases
        if defined and self.assembly.is_local(name):
            return Original(self.host, self._local[name]) if name in self._local else None
        return self._shared.get(name)

    def missing_exports(self) -> list[str]:
        """What the file exports and the wheel does not have."""
        public = self.assembly.strong & self.assembly.definitions.keys() - self.assembly.hidden
        return sorted(demangle(name) for name in public if name not in self._shared)

    def functions(self) -> dict[str, Symbol]:
        """The wheel's code for this file, by the name of the overlay's function for each."""
        found = {}
        for name in (*self.assembly.definitions, *self.assembly.aliases):
            definition = self.assembly.definitions.get(self.assembly.aliases.get(name, name))
            original = self.original(name)
            if not (definition and definition.is_function and original):
                continue
            # A header's inline functions belong to every file.
            is_ours = name not in self.assembly.weak or definition.lines
            if is_ours and original.binary is self.host and not _INITIALISER.match(name):
                found[definition.name] = original.symbol
        return found

    def redirects(self, same_lambda_names: bool) -> dict[str, Symbol]:
        """The functions that can safely be made to jump to the overlay."""
        functions = self.functions()
        code = {
            symbol.address: self.host.read(symbol.address, symbol.size)
            for symbol in (*self.unit, *functions.values())
            if symbol.is_function
        }
        called: set[int] = set()
        for address, body in code.items():
            called |= machine.call_targets(body, address)
            called |= machine.jump_targets(body, address) - {address}
        # The optimiser gives functions with equal code one body, and we could only guess which.
        names_at = Counter(symbol.address for symbol in functions.values())
        return {
            name: symbol
            for name, symbol in functions.items()
            if names_at[symbol.address] == 1
            and (same_lambda_names or not _LAMBDA.search(name))
            and (self.host.index.next_address(symbol.address) or 0) - symbol.address
            >= machine.JUMP_SIZE
            and not (symbol.address in called and self._may_spare_registers(symbol.address, code))
        }

    def _may_spare_registers(self, address: int, code: dict[int, bytes]) -> bool:
        """Whether callers in the same file may keep values in scratch registers across a call.

        The optimiser does that when it has seen all that the callee runs. A call out of the file
        ends such knowledge.
        """
        seen = {address}
        waiting = [address]
        while waiting:
            start = waiting.pop()
            for target in machine.call_targets(code[start], start) - seen:
                seen.add(target)
                if target in code:
                    waiting.append(target)
                elif (section := self.host.section_at(target)) and section.name.startswith(".plt"):
                    return False
        return True

    def bindings(self, roots: set[str]) -> tuple[dict[str, Original], set[str]]:
        """What must mean the wheel's copy, and every name that `roots` then lead to."""
        assembly = self.assembly
        bound = {}
        for name, definition in assembly.definitions.items():
            wanted = definition.is_variable and not _VIRTUAL_TABLE.match(name)
            if wanted and (original := self.original(name)):
                bound[name] = original
        for guard in [name for name in assembly.definitions if name.startswith(_GUARD_PREFIX)]:
            # A guard that says "done" would leave our own copy of its variable unmade.
            variable = "_Z" + guard.removeprefix(_GUARD_PREFIX)
            if variable in assembly.definitions and (guard in bound) != (variable in bound):
                bound.pop(guard, None)
                bound.pop(variable, None)

        reachable = assembly.reachable(roots, boundary=bound)
        bound = {name: original for name, original in bound.items() if name in reachable}
        self._check_variables(bound, reachable)
        for name in reachable - assembly.definitions.keys() - assembly.aliases.keys() - _OURS_ALONE:
            if (original := self.original(name)) and not original.symbol.exported:
                bound[name] = original
        return bound, reachable

    def _check_variables(self, bound: dict[str, Original], reachable: set[str]) -> None:
        definitions = self.assembly.definitions
        for name, original in bound.items():
            if definitions[name].size != original.symbol.size:
                raise OverlayRefused(
                    self.source,
                    f"{demangle(name)} takes {original.symbol.size} bytes in the wheel "
                    f"and {definitions[name].size} when compiled here",
                )
        # We never run the file's initialisers: they would register its operators twice.
        for initialiser in filter(_INITIALISER.match, definitions):
            for name in definitions[initialiser].refers_to & reachable - bound.keys():
                if name in definitions and definitions[name].section.startswith((".lbss", ".bss")):
                    raise OverlayRefused(
                        self.source,
                        f"{demangle(name)} is set at start-up, and the wheel has no copy of it",
                    )
