"""The functions that a `step` should stop in if they are called, though gdb would pass them by."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchdbg import machine
from torchdbg.operators import kernels
from torchdbg.operators.calls import Call
from torchdbg.process.memory import Module, Modules
from torchdbg.process.torch_install import MAIN_LIBRARY
from torchdbg.symbols.names import short_name
from torchdbg.values.memory import Memory, ReadError
from torchdbg.values.metadata import symbol_attribute
from torchdbg.values.model import Tensor
from torchdbg.values.plain import Symbol

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_CHOOSER = "_ZN2at6native16DispatchStubImpl12get_call_ptrE"
# A smaller function only fetches a field or a flag.
_SMALLEST_WORTH_ENTERING = 96
_LINKAGE_ENTRY = 16


def implementations(process: Process, call: Call) -> list[int]:
    """Those of every dispatch key. Whichever is called first is the one that really runs."""
    functions = dict(process.context.catalog.implementations.get(call.title, {}))
    devices = _devices(process, call) if functions else set()
    if "meta" not in devices:
        functions.pop("Meta", None)  # It also runs before every structured kernel.
    # The other libraries are large, and slow to search.
    libraries = (MAIN_LIBRARY, *(f"libtorch_{each}.so" for each in devices))
    return [
        module.bias + symbol.address
        for module in process.native.unwinder.modules.named(*libraries)
        for name in set(functions.values())
        for _, symbol in kernels.functions_named([module.binary], name)
    ]


def is_given_wrappers(process: Process, call: Call) -> bool:
    """As under vmap, where the call is answered by other calls on the tensors inside."""
    tensors = (each for each in _flat_arguments(process, call) if isinstance(each, Tensor))
    return any("wrapper" in (each.unreadable or "") for each in tensors)


def _flat_arguments(process: Process, call: Call) -> Iterator[object]:
    for value in process.placement.watcher.reader.arguments(call).values():
        yield from value if isinstance(value, tuple) else [value]


def _devices(process: Process, call: Call) -> set[str]:
    found = set()
    for each in _flat_arguments(process, call):
        if isinstance(each, Tensor):
            found.add(each.device.partition(":")[0])
        elif isinstance(each, Symbol) and each.text.startswith("device("):
            found.add(str(symbol_attribute(each, "type")))
    return found


def kernel_choosers(modules: Modules) -> list[int]:
    """What a dispatch stub calls to get its kernel."""
    return [
        module.bias + address
        for module in modules.named(MAIN_LIBRARY)
        for address in module.binary.functions_starting(_CHOOSER)
    ]


def extension_functions(process: Process, modules: Modules) -> list[int]:
    found = process.context.lines.extensions.among(modules.all)
    return [module.bias + each.address for module, ext in found for each, _ in ext.functions]


def within_reach(process: Process, pc: int) -> list[int]:
    """The lambdas of the function at `pc`, which it calls by way of headers, and its callees.

    Of those in other files, only ATen's native functions and its own namespace's count.
    """
    modules = process.native.unwinder.modules
    module = modules.at(pc)
    function = module and not module.is_stale and module.binary.index.at(pc - module.bias)
    if not (module and function):
        return []
    found = []
    if module.binary.has_debug_info:
        inner = module.binary.index.functions_containing("_ZZ" + function.name.removeprefix("_Z"))
        found += [
            module.bias + each.address
            for each in inner
            if each.name.startswith("_ZZ") and short_name(each.name).endswith("}")
        ]
    scopes = short_name(function.name).split("::")[:-1]
    namespaces = ("at::native::", "::".join(scopes[:2]) + "::" if len(scopes) > 1 else "\0")
    code = module.binary.read(function.address, function.size)
    for target in set(_callees(process, module, code, module.bias + function.address)):
        owner = modules.at(target)
        if owner is None or owner.is_stale or (owner is module and owner.binary.has_debug_info):
            continue
        callee = owner.binary.index.at(target - owner.bias) if owner.path.is_absolute() else None
        if callee and callee.address == target - owner.bias and "." not in callee.name:
            name = short_name(callee.name)
            is_worthy = callee.size >= _SMALLEST_WORTH_ENTERING and "DispatchStub" not in name
            if is_worthy and name.startswith(namespaces):
                found.append(target)
    return found


def _callees(process: Process, module: Module, code: bytes, address: int) -> Iterator[int]:
    memory = Memory(process.read)
    slots = machine.call_slots(code, address)
    for target in machine.call_targets(code, address):
        section = module.binary.section_at(target - module.bias)
        if section and section.name.startswith(".plt"):
            entry = module.binary.read(target - module.bias, _LINKAGE_ENTRY)
            slots += machine.call_slots(entry, target)[:1]
        elif section:
            yield target
    for slot in slots:
        with contextlib.suppress(ReadError):
            yield memory.word(slot)
