"""From an operator to the functions that implement it, and on to their per-CPU kernels."""

import functools
import re
from collections.abc import Callable, Iterable

from torchdbg import machine
from torchdbg._native import Symbol
from torchdbg.symbols.binary import Binary

_IMPLEMENTATION = re.compile(r"_ZN2at(6native|4meta)(\d+)(.*)")
_STUB_VARIANT = re.compile(r"_ZN2at6native12DispatchStubI.*\d([A-Z][A-Z0-9]*)E")
_FALLBACKS = (
    "CompositeExplicitAutogradNonFunctional",
    "CompositeExplicitAutograd",
    "CompositeImplicitAutogradNestedTensor",
    "CompositeImplicitAutograd",
)


@functools.cache
def _implementations(library: Binary) -> dict[str, list[Symbol]]:
    found: dict[str, list[Symbol]] = {}
    for symbol in library.index.functions_containing("_ZN2at"):
        if (match := _IMPLEMENTATION.fullmatch(symbol.name)) and "." not in symbol.name:
            name, rest = match[3][: int(match[2])], match[3][int(match[2]) :]
            if ending := re.match(r"(?:4(impl|meta))?(?:B5cxx11)?E", rest):
                parts = ("at", match[1][1:], name.removesuffix("_symint"), ending[1])
                found.setdefault("::".join(filter(None, parts)), []).append(symbol)
    return found


def functions_named(libraries: Iterable[Binary], name: str) -> list[tuple[Binary, Symbol]]:
    """Every overload of an implementation, with those that take symbolic sizes."""
    name = re.sub(r"_symint(?=::|$)", "", name)
    return [(each, found) for each in libraries for found in _implementations(each).get(name, [])]


def chosen_function(functions: dict[str, str], backend: str) -> str | None:
    """The one that the dispatcher takes for a backend, such as "CPU" or "SparseCUDA"."""
    is_nested = backend.startswith("NestedTensor")
    usable = (key for key in (backend, *_FALLBACKS) if is_nested or "NestedTensor" not in key)
    return next((functions[key] for key in usable if key in functions), None)


def cpu_kernels(library: Binary, functions: Iterable[Symbol], capability: str) -> list[Symbol]:
    """The kernels of the dispatch stubs that these call, in the variant for this kind of CPU.

    Only the functions' own code is read, and that of the local functions that they call.
    """
    stubs: dict[str, dict[str, Symbol]] = {}
    relocations = _relocations(library)
    for function in _with_local_callees(library, functions):
        code = library.read(function.address, function.size)
        for slot in sorted(machine.pointer_loads(code, function.address)):
            # An exported variable is reached through the global offset table.
            for address in filter(None, (slot, relocations(slot))):
                variable = library.index.at(address)
                match = variable and _STUB_VARIANT.fullmatch(variable.name)
                pointer = relocations(address) if match else None
                if match and pointer and (kernel := library.index.at(pointer)):
                    stub = match[0][: match.start(1) - 1]
                    stubs.setdefault(stub, {})[match[1]] = kernel
    order = {"AVX512": ["AVX512", "AVX2"], "AVX2": ["AVX2"]}.get(capability, [])
    chosen = (
        next((variants[name] for name in (*order, "DEFAULT") if name in variants), None)
        for variants in stubs.values()
    )
    return list(filter(None, chosen))


@functools.cache
def _relocations(library: Binary) -> Callable[[int], int | None]:
    from torchdbg.symbols.relocations import Relocations  # numpy is slow to import.

    return Relocations(library).pointer_at


def _with_local_callees(library: Binary, functions: Iterable[Symbol]) -> list[Symbol]:
    found = {each.address: each for each in functions}
    waiting = list(found.values())
    while waiting:
        caller = waiting.pop()
        code = library.read(caller.address, caller.size)
        targets = machine.call_targets(code, caller.address)
        for target in (targets | machine.jump_targets(code, caller.address)) - found.keys():
            callee = library.index.at(target) if target > 0 else None
            if callee and callee.address == target and callee.name.startswith("_ZN2at6native"):
                found[target] = callee
                waiting.append(callee)
    return list(found.values())
