"""Which of the wheel's functions and variables are the ones that a compiled file defines."""

import functools
import re
from collections import Counter
from collections.abc import Callable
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
GUARD_PREFIX = "_ZGV"
LAMBDA = re.compile(r"Ul\w*E\d*_")
# The first lambda of a function has no number, and is the same one to every GCC.
_NUMBERED_LAMBDA = re.compile(r"Ul\w*E\d+_")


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
        same_lambda_names: bool,
    ) -> None:
        self.source = source
        self.assembly = assembly
        self.host = host
        self._same_lambda_names = same_lambda_names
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
        candidates = [(unit, self.host.index.in_unit(unit)) for unit in units]
        return min(candidates, key=unlikeliness)[1] if candidates else []

    def original(self, name: str) -> Original | None:
        defined = name in self.assembly.definitions or name in self.assembly.aliases
        # A name with a dot is the compiler's own invention, and means something else in each build.
        if defined and "." in name:
            return None
        if defined and not self._same_lambda_names and _NUMBERED_LAMBDA.search(name):
            return None
        if defined and self.assembly.is_local(name):
            return Original(self.host, self._local[name]) if name in self._local else None
        return self._shared.get(name)

    def missing_exports(self) -> list[str]:
        """What the file exports and the wheel does not have."""
        public = self.assembly.strong & self.assembly.definitions.keys() - self.assembly.hidden
        return sorted(demangle(name) for name in public if name not in self._shared)

    def has_any_function(self) -> bool:
        functions = (self.assembly.definitions[name] for name in self.functions)
        return any(each.lines or self.assembly.is_local(each.name) for each in functions)

    @functools.cached_property
    def functions(self) -> dict[str, Symbol]:
        """The wheel's code for this file, by the name of the overlay's function for each."""
        found = {}
        wrappers = self._wrappers
        for name in (*self.assembly.definitions, *self.assembly.aliases):
            definition = self.assembly.definitions.get(self.assembly.aliases.get(name, name))
            original = self.original(name)
            if not (definition and definition.is_function and original):
                continue
            # A header's inline functions belong to every file.
            is_ours = name not in self.assembly.weak or definition.lines or name in wrappers
            if is_ours and original.binary is self.host and not _INITIALISER.match(name):
                found[definition.name] = original.symbol
        return found

    @functools.cached_property
    def _wrappers(self) -> set[str]:
        """A header's templates that are made for one of the file's functions, as by TORCH_FN.

        The wheel may have inlined that function there, where a jump at its entry is not met.
        """
        assembly = self.assembly
        own = (each for each in assembly.strong & assembly.hidden if each in assembly.definitions)
        pointed = {each for each in own if assembly.definitions[each].is_function}
        candidates = assembly.weak & assembly.pointed_to & assembly.definitions.keys()
        # XadL_Z begins a template argument that is a function's address.
        return {
            name
            for name in candidates
            if "XadL_Z" in name
            and not pointed.isdisjoint(assembly.reachable([name], assembly.strong))
        }

    def redirects(self, entries_only: bool = False) -> dict[str, Symbol]:
        """The functions that can safely be made to jump to the overlay.

        An entry is one that can be called from outside the file.
        """
        functions = self.functions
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
            and (not entries_only or self.is_entry(name))
            and (self.host.index.next_address(symbol.address) or 0) - symbol.address
            >= machine.JUMP_SIZE
            and not (symbol.address in called and self._may_spare_registers(symbol.address, code))
        }

    def is_entry(self, name: str) -> bool:
        return not self.assembly.is_local(name) or name in self.assembly.pointed_to

    def _may_spare_registers(self, address: int, code: dict[int, bytes]) -> bool:
        """Whether callers in the same file may keep values in scratch registers across a call.

        The optimiser does that when it has seen all that the callee runs. A call out of the file
        ends such knowledge.
        """
        seen = {address}
        waiting = [address]
        while waiting:
            start = waiting.pop()
            # conda's build calls other libraries through the global offset table, with no PLT.
            if any(self._is_in(".got", each) for each in machine.call_slots(code[start], start)):
                return False
            for target in machine.call_targets(code[start], start) - seen:
                seen.add(target)
                if target in code:
                    waiting.append(target)
                elif self._is_in(".plt", target):
                    return False
        return True

    def is_constant(self, name: str) -> bool:
        """Our assembly keeps a constant that holds addresses among the variables."""
        definition, original = self.assembly.definitions[name], self.original(name)
        if definition.is_variable and original and original.binary is self.host:
            address = original.symbol.address
            is_fixed = self._is_in(".data.rel.ro", address) or self._is_in(".rodata", address)
            return is_fixed and not definition.is_thread_local
        return not (definition.is_variable or definition.is_function)

    def _is_in(self, section_name: str, address: int) -> bool:
        section = self.host.section_at(address)
        return section is not None and section.name.startswith(section_name)

    def bindings(
        self, roots: set[str], is_private: Callable[[str], bool] = lambda name: False
    ) -> tuple[dict[str, Original], set[str]]:
        """What must mean the wheel's copy, and every name that `roots` then lead to."""
        assembly = self.assembly
        bound = {}
        for name, definition in assembly.definitions.items():
            wanted = definition.is_variable and not _VIRTUAL_TABLE.match(name)
            if wanted and (original := self.original(name)) and not is_private(name):
                bound[name] = original
        for guard in [name for name in assembly.definitions if name.startswith(GUARD_PREFIX)]:
            # A guard that says "done" would leave our own copy of its variable unmade.
            variable = "_Z" + guard.removeprefix(GUARD_PREFIX)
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
                    f"{demangle(name)} takes {original.symbol.size} bytes in {self.host.path.name} "
                    f"and {definitions[name].size} when compiled here",
                )
        # We never run the file's initialisers: they would register its operators twice.
        for name in self.set_at_start_up() & reachable - bound.keys():
            raise OverlayRefused(
                self.source,
                f"{demangle(name)} is set at start-up, and {self.host.path.name} has no copy of it",
            )
        # One guard stands for all of a file's thread-locals that have constructors.
        if "__tls_init" in reachable:
            made = definitions["__tls_init"].refers_to & definitions.keys()
            guarded = {name for name in made if definitions[name].is_thread_local}
            if guarded & bound.keys() and (unshared := guarded - bound.keys()):
                raise OverlayRefused(
                    self.source,
                    f"its thread-locals are made together, and {self.host.path.name} "
                    f"has no copy of {demangle(min(unshared))}",
                )

    def set_at_start_up(self) -> set[str]:
        definitions = self.assembly.definitions
        return {
            name
            for initialiser in {
                *self.assembly.initialisers,
                *filter(_INITIALISER.match, definitions),
            }
            for name in definitions[initialiser].refers_to & definitions.keys()
            if definitions[name].is_variable
            # A function's own static is made on first use, and a class's tables by the loader.
            and not name.startswith(("_ZZ", "_ZGVZ", "_ZT"))
        }
