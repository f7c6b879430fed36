"""Rewriting x86-64 assembly so that it uses the host's variables and hidden functions.

Each such name gets a slot. The dynamic loader fills it if the name is exported. Otherwise it holds
the address in the host's file, and the overlay's initialiser adds where the host was loaded. So the
overlay is an ordinary library that works at any address. The medium code model is what makes
this possible: it reaches all data through a 64-bit constant, never relative to the code.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from torchdbg._native import demangle
from torchdbg.overlay.assembly import Assembly, Definition
from torchdbg.overlay.matching import Original
from torchdbg.overlay.model import OverlayRefused
from torchdbg.symbols.binary import Binary

ROOTS_SYMBOL = "torchdbg_roots"
_PLACEHOLDER = "\0"
_DATA_ADDRESS = re.compile(r"\tmovabsq\t\$(?:(-?\d+)\+)?\0@GOTOFF([-+]\d+)?, (%\w+)")
_MODULE_BASE = re.compile(r"[\w.$]+@tlsld")
_MODULE_OFFSET = re.compile(r"([A-Za-z_][\w.$]*)@dtpoff")
_DEBUG_ADDRESS = re.compile(r"\t\.byte\t0x3\n\t\.quad\t([\w.$]+)([-+]\d+)?\n")
_DEBUG_THREAD_LOCAL = re.compile(r"\t\.byte\t0xe\n\t\.long\t([\w.$]+)@dtpoff, 0\n\t\.byte\t\w+\n")
_DW_OP_ADDRX, _DW_OP_DEREF, _DW_OP_NOP = 0xA1, 0x06, 0x96
_RTLD_DI_TLS_MODID = 9

# Runs at load, in place of the file's own initialisers. A handle from dlopen points to the
# library's load bias. The code adds the address of the global offset table to each data constant,
# so the slots for those must hold the distance from it.
_INITIALISER = f"""
\t.macro torchdbg_add_rax_to places
\tleaq \\places(%rip), %rcx
1:\tmovq (%rcx), %rdx
\ttestq %rdx, %rdx
\tje 2f
\taddq %rax, (%rdx)
\taddq $8, %rcx
\tjmp 1b
2:
\t.endm
\t.section .text.torchdbg_init,"ax",@progbits
.Ltorchdbg_init:
\tpushq $0
\tleaq .Ltorchdbg_host(%rip), %rdi
\tmovl ${os.RTLD_LAZY | os.RTLD_NOLOAD}, %esi
\tcall dlopen@PLT
\tmovq %rax, %rdi
\tmovq (%rax), %rax
\ttorchdbg_add_rax_to .Ltorchdbg_need_bias
\tmovl ${_RTLD_DI_TLS_MODID}, %esi
\tmovq %rsp, %rdx
\tcall dlinfo@PLT
\tpopq %rax
\ttorchdbg_add_rax_to .Ltorchdbg_need_module
\tleaq _GLOBAL_OFFSET_TABLE_(%rip), %rax
\tnegq %rax
\ttorchdbg_add_rax_to .Ltorchdbg_need_distance
\tret
\t.section .init_array,"aw"
\t.align 8
\t.quad .Ltorchdbg_init
"""


class Binder:
    def __init__(self, source: Path, assembly: Assembly, host: Binary) -> None:
        self._source = source
        self._assembly = assembly
        self._host = host
        self._code = list(assembly.code)
        # The label of each slot, by its contents and by what the initialiser adds to them.
        self._slots: dict[tuple[str, tuple[str, ...]], str] = {}
        self._needs: dict[str, list[str]] = {"bias": [], "module": [], "distance": []}
        self._debug_slots: dict[str, int] = {}

    def rewrite(self, bound: dict[str, Original], live: set[str], roots: Iterable[str]) -> str:
        assembly = self._assembly
        for name in sorted(live & assembly.definitions.keys() - bound.keys()):
            definition = assembly.definitions[name]
            if used := definition.refers_to & bound.keys():
                self._rewrite_definition(definition, {each: bound[each] for each in sorted(used)})
        for name in bound:
            for index in set(assembly.declarations.get(name, [])):
                self._retire(index, name)
        debug = self._rewrite_debug(bound)
        text = "\n".join(self._code).replace("\t.section\t.init_array", "\t.section\t.unused_init")
        return text + debug + self._tables(roots) + _INITIALISER

    def _retire(self, index: int, name: str) -> None:
        """Rename our own definition, so that a use that was missed fails to link."""
        if name in self._assembly.definitions:
            self._code[index] = self._code[index].replace(name, name + ".unused")
        else:
            self._code[index] = ""

    def _rewrite_definition(self, definition: Definition, bound: dict[str, Original]) -> None:
        if any(each.symbol.is_thread_local for each in bound.values()):
            self._rewrite_local_dynamic(definition, bound)
        for name, original in bound.items():
            for index in self._assembly.uses_in(definition, name):
                self._rewrite_use(definition, index, name, original)

    def _rewrite_local_dynamic(self, function: Definition, bound: dict[str, Original]) -> None:
        """Optimised code asks once for its library's thread-locals, and adds an offset for each."""
        span = range(function.start, function.end + 1)
        names = {name for index in span for name in _MODULE_OFFSET.findall(self._code[index])}
        shared = {name for name in names if name in bound and bound[name].binary is self._host}
        if shared and shared != names:
            raise self._refusal(min(shared), "beside a thread-local that it lacks")
        for index in span if shared else ():
            line = _MODULE_BASE.sub(lambda _: self._thread_slot(0), self._code[index])
            self._code[index] = _MODULE_OFFSET.sub(lambda m: str(bound[m[1]].symbol.address), line)

    def _rewrite_use(self, owner: Definition, index: int, name: str, original: Original) -> None:
        line, symbol = self._code[index].replace(name, _PLACEHOLDER), original.symbol
        if symbol.is_thread_local:
            slot = f"{name}@tlsgd" if symbol.exported else self._thread_slot(symbol.address)
            line = line.replace("\0@tlsgd", slot)
        elif match := _DATA_ADDRESS.fullmatch(line):
            extra = int(match[1] or 0) + int(match[2] or 0)
            line = f"\tmovq\t{self._address_slot(original, extra, 'distance')}(%rip), {match[3]}"
        elif line.startswith("\t.quad\t") and symbol.exported:
            return
        elif line.startswith("\t.quad\t") and not owner.is_thread_local:
            self._needs["bias"].append(f".Ltorchdbg_place{index}")
            line = f".Ltorchdbg_place{index}:" + line.replace(_PLACEHOLDER, str(symbol.address))
        else:
            pointer = f"{self._address_slot(original)}(%rip)"
            line = line.replace("\0@GOTPCREL(%rip)", pointer)
            line = line.replace("\tleaq\t\0(%rip)", f"\tmovq\t{pointer}")
            line = re.sub(r"\t(call|jmp)\t\0(@PLT)?$", rf"\t\1\t*{pointer}", line)
        if _PLACEHOLDER in line:
            raise self._refusal(name, line.split()[0])
        self._code[index] = line

    def _refusal(self, name: str, how: str) -> OverlayRefused:
        return OverlayRefused(
            self._source,
            f"the compiler reaches {demangle(name)} in a way that cannot be shared "
            f"with {self._host.path.name} ({how})",
        )

    def _rewrite_debug(self, bound: dict[str, Original]) -> str:
        """Point the debug info at the host's copies too. Each location keeps its length."""

        def variable(match: re.Match[str]) -> str:
            if match[1] not in bound:
                return match[0]
            label = self._address_slot(bound[match[1]], int(match[2] or 0))
            slot = self._debug_slots.setdefault(label, len(self._debug_slots))
            number = [slot & 0x7F | 0x80, slot >> 7 & 0x7F | 0x80, slot >> 14]
            return _bytes([*[_DW_OP_NOP] * 4, _DW_OP_ADDRX, *number, _DW_OP_DEREF])

        def thread_local(match: re.Match[str]) -> str:
            # DWARF cannot name another library's thread-local. "Optimized out" is at least true.
            return _bytes([_DW_OP_NOP] * 10) if match[1] in bound else match[0]

        return _DEBUG_THREAD_LOCAL.sub(
            thread_local, _DEBUG_ADDRESS.sub(variable, self._assembly.debug)
        )

    def _address_slot(self, original: Original, extra: int = 0, *needs: str) -> str:
        if original.symbol.exported:
            return self._slot(f"{original.symbol.name}{extra:+d}", *needs)
        return self._slot(str(original.symbol.address + extra), "bias", *needs)

    def _thread_slot(self, offset: int) -> str:
        """What __tls_get_addr takes: a library's number, and an offset in its thread-locals."""
        return self._slot(f"0, {offset}", "module")

    def _slot(self, contents: str, *needs: str) -> str:
        if (contents, needs) not in self._slots:
            label = self._slots[contents, needs] = f".Ltorchdbg_slot{len(self._slots)}"
            for need in needs:
                self._needs[need].append(label)
        return self._slots[contents, needs]

    def _tables(self, roots: Iterable[str]) -> str:
        slots = (f"{label}: .quad {contents}\n" for (contents, _), label in self._slots.items())
        needs = (
            f".Ltorchdbg_need_{need}:\n{_quads([*places, '0'])}"
            for need, places in self._needs.items()
        )
        return (
            f'\n\t.section .data.torchdbg,"aw"\n\t.align 8\n{"".join(slots)}{"".join(needs)}'
            f"\t.globl {ROOTS_SYMBOL}\n{ROOTS_SYMBOL}:\n{_quads(roots)}"
            f".Ltorchdbg_host:\n{_bytes([*os.fsencode(self._host.path), 0])}"
            f'\t.section .debug_addr,"",@progbits\n{_quads(self._debug_slots)}'
        )


def _quads(values: Iterable[str]) -> str:
    return "".join(f"\t.quad {value}\n" for value in values)


def _bytes(values: list[int]) -> str:
    return f"\t.byte {', '.join(map(str, values))}\n"
