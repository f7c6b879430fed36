"""Rewriting x86-64 assembly so that it uses the wheel's variables and hidden functions.

Each such name gets a slot that the dynamic loader fills: with the symbol itself if the wheel
exports it, and otherwise with an exported neighbour plus the distance between the two. So the
overlay is an ordinary library that works at any address. The medium code model is what makes
this possible: it reaches all data through a 64-bit constant, never relative to the code.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from torchdbg._native import Symbol, demangle
from torchdbg.overlay.assembly import Assembly
from torchdbg.overlay.matching import Original
from torchdbg.overlay.model import OverlayRefused
from torchdbg.symbols.binary import Binary

ROOTS_SYMBOL = "torchdbg_roots"
_PLACEHOLDER = "\0"
_DATA_ADDRESS = re.compile(r"\tmovabsq\t\$(?:(-?\d+)\+)?\0@GOTOFF, (%\w+)")
_DEBUG_ADDRESS = re.compile(r"\t\.byte\t0x3\n\t\.quad\t([\w.$]+)\n")
_DEBUG_THREAD_LOCAL = re.compile(r"\t\.byte\t0xe\n\t\.long\t([\w.$]+)@dtpoff, 0\n\t\.byte\t\w+\n")
_DW_OP_ADDRX, _DW_OP_DEREF, _DW_OP_NOP = 0xA1, 0x06, 0x96

# Runs at load, in place of the file's own initialisers. The code adds the address of the global
# offset table to each data constant, so the slots for those must hold the distance from it.
_INITIALISER = """
\t.section .text.torchdbg_init,"ax",@progbits
.Ltorchdbg_init:
\tleaq _GLOBAL_OFFSET_TABLE_(%rip), %rax
\tleaq .Ltorchdbg_distances(%rip), %rcx
\tleaq .Ltorchdbg_distances_end(%rip), %rdx
1:\tcmpq %rdx, %rcx
\tje 2f
\tsubq %rax, (%rcx)
\taddq $8, %rcx
\tjmp 1b
2:\tret
\t.section .init_array,"aw"
\t.align 8
\t.quad .Ltorchdbg_init
"""


class Binder:
    def __init__(self, source: Path, assembly: Assembly, libraries: list[Binary]) -> None:
        self._source = source
        self._assembly = assembly
        self._libraries = libraries
        self._code = list(assembly.code)
        self._addresses: dict[str, int] = {}
        self._distances: dict[str, int] = {}
        self._anchors: dict[tuple[Path, bool], Symbol] = {}

    def rewrite(self, bound: dict[str, Original], roots: Iterable[str]) -> str:
        for name, original in bound.items():
            for index in set(self._assembly.uses.get(name, [])):
                self._rewrite_use(index, name, original)
            for index in set(self._assembly.declarations.get(name, [])):
                self._retire(index, name)
        debug = self._rewrite_debug(bound)
        text = "\n".join(self._code).replace("\t.section\t.init_array", "\t.section\t.unused_init")
        return text + debug + self._tables(roots) + _INITIALISER

    def _retire(self, index: int, name: str) -> None:
        """Rename our own definition, which the linker then drops as unused."""
        if name in self._assembly.definitions:
            self._code[index] = self._code[index].replace(name, name + ".unused")
        else:
            self._code[index] = ""

    def _rewrite_use(self, index: int, name: str, original: Original) -> None:
        line = self._code[index].replace(name, _PLACEHOLDER)
        if original.symbol.is_thread_local and "\0@tlsgd(%rip)" in line:
            anchor, distance = self._anchored(original)
            line = line.replace(_PLACEHOLDER, anchor)
            call = next(i for i in range(index, index + 8) if "__tls_get_addr" in self._code[i])
            self._code[call] += f"\n\tleaq\t{distance}(%rax), %rax"
        elif original.symbol.is_thread_local:
            pass  # Refused below.
        elif match := _DATA_ADDRESS.fullmatch(line):
            slot = self._slot(self._distances, original, int(match[1] or 0))
            line = f"\tmovq\t.Ltorchdbg_distances+{slot * 8}(%rip), {match[2]}"
        elif line.startswith("\t.quad\t"):
            line = line.replace(_PLACEHOLDER, "{}{:+d}".format(*self._anchored(original)))
        else:
            pointer = f".Ltorchdbg_addresses+{self._slot(self._addresses, original) * 8}(%rip)"
            line = line.replace("\0@GOTPCREL(%rip)", pointer)
            line = line.replace("\tleaq\t\0(%rip)", f"\tmovq\t{pointer}")
            line = re.sub(r"\t(call|jmp)\t\0(@PLT)?$", rf"\t\1\t*{pointer}", line)
        if _PLACEHOLDER in line:
            raise OverlayRefused(
                self._source,
                f"the compiler reaches {demangle(name)} in a way that cannot be shared "
                f"with the wheel ({line.split()[0]})",
            )
        self._code[index] = line

    def _rewrite_debug(self, bound: dict[str, Original]) -> str:
        """Point the debug info at the wheel's copies too. Each location keeps its length."""

        def variable(match: re.Match[str]) -> str:
            if match[1] not in bound:
                return match[0]
            slot = self._slot(self._addresses, bound[match[1]])
            number = [slot & 0x7F | 0x80, slot >> 7 & 0x7F | 0x80, slot >> 14]
            return _bytes([*[_DW_OP_NOP] * 4, _DW_OP_ADDRX, *number, _DW_OP_DEREF])

        def thread_local(match: re.Match[str]) -> str:
            # DWARF cannot name another library's thread-local. "Optimized out" is at least true.
            return _bytes([_DW_OP_NOP] * 10) if match[1] in bound else match[0]

        return _DEBUG_THREAD_LOCAL.sub(
            thread_local, _DEBUG_ADDRESS.sub(variable, self._assembly.debug)
        )

    def _slot(self, table: dict[str, int], original: Original, extra: int = 0) -> int:
        anchor, distance = self._anchored(original)
        return table.setdefault(f"{anchor}{distance + extra:+d}", len(table))

    def _anchored(self, original: Original) -> tuple[str, int]:
        """An exported name, and how far from it the symbol lies."""
        if original.symbol.exported:
            return original.symbol.name, 0
        key = original.binary.path, original.symbol.is_thread_local
        if key not in self._anchors:
            self._anchors[key] = self._choose_anchor(original)
        return self._anchors[key].name, original.symbol.address - self._anchors[key].address

    def _choose_anchor(self, original: Original) -> Symbol:
        """A name that only this library defines, so that it cannot come to mean another copy."""
        candidates = [
            symbol
            for symbol in original.binary.index.exported(original.symbol.is_thread_local, 256)
            if not re.match(r"_Z(?:GV)?Z?N?K?(?:S[a-z]|9__gnu_cxx|[a-z])", symbol.name)
        ]
        names = [symbol.name for symbol in candidates]
        others = (each for each in self._libraries if each is not original.binary)
        elsewhere = {symbol.name for each in others for symbol in each.index.named(names)}
        elsewhere |= {*self._assembly.definitions, *self._assembly.aliases}
        for symbol in candidates:
            if symbol.name not in elsewhere:
                return symbol
        raise OverlayRefused(
            self._source, f"the wheel's copy of {demangle(original.symbol.name)} is out of reach"
        )

    def _tables(self, roots: Iterable[str]) -> str:
        slots = (f".Ltorchdbg_addresses+{slot * 8}" for slot in range(len(self._addresses)))
        return (
            '\n\t.section .data.torchdbg,"aw"\n\t.align 8\n'
            f".Ltorchdbg_addresses:\n{_quads(self._addresses)}"
            f".Ltorchdbg_distances:\n{_quads(self._distances)}.Ltorchdbg_distances_end:\n"
            f"\t.globl {ROOTS_SYMBOL}\n{ROOTS_SYMBOL}:\n{_quads(roots)}"
            f'\t.section .debug_addr,"",@progbits\n{_quads(slots)}'
        )


def _quads(values: Iterable[str]) -> str:
    return "".join(f"\t.quad {value}\n" for value in values)


def _bytes(values: list[int]) -> str:
    return f"\t.byte {', '.join(map(str, values))}\n"
