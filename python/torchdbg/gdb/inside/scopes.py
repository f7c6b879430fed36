"""A frame's variables, and whether each has been initialised yet.

Until then a variable holds whatever was on the stack. That is often a well-formed tensor left by
an earlier call, so the memory alone cannot tell.
"""

import functools
import linecache
import re
from collections.abc import Iterator

import gdb

_TOKEN = re.compile(r"""//.*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[;(){}\[\]]""")
_PLAIN_NAME = re.compile(r"(?<![\w.:>$])[A-Za-z_]\w*")
_LONGEST_STATEMENT = 400


def is_optimised(symtab: gdb.Symtab) -> bool:
    levels = re.findall(r" -O(\w*)", symtab.producer or "")
    return bool(levels) and levels[-1] != "0"


def variables(frame: gdb.Frame) -> Iterator[tuple[gdb.Symbol, gdb.Block]]:
    """Arguments and locals, innermost first, without those that are hidden or the compiler's."""
    try:
        block: gdb.Block | None = frame.block()
    except RuntimeError:
        return
    seen = set()
    while block is not None:
        for symbol in block:
            is_data = symbol.is_variable or symbol.is_argument
            if is_data and symbol.name not in seen and not symbol.name.startswith("__"):
                seen.add(symbol.name)
                yield symbol, block
        block = None if block.function else block.superblock


def names(frame: gdb.Frame) -> list[str]:
    """What a bare name can mean in this frame, short of globals."""
    found = []
    for symbol, _ in variables(frame):
        found.append(symbol.name)
        if symbol.name == "this" and symbol.type:
            found += _members(symbol.type.strip_typedefs().target())
    return found


def _members(kind: gdb.Type) -> Iterator[str]:
    for field in kind.strip_typedefs().fields():
        if field.is_base_class and field.type:
            yield from _members(field.type)
        elif field.name:
            yield field.name


def first_unmade(frame: gdb.Frame, expression: str) -> str | None:
    used = set(_PLAIN_NAME.findall(expression))
    for symbol, block in variables(frame):
        if symbol.name in used and not is_made(symbol, block, frame):
            return symbol.name
    return None


def is_made(symbol: gdb.Symbol, block: gdb.Block, frame: gdb.Frame) -> bool:
    # Only unoptimised code is laid out in the order of its source.
    if symbol.is_argument or not symbol.needs_frame or is_optimised(symbol.symtab):
        return True
    last_line = _statement_end(symbol.symtab.fullname(), symbol.line, symbol.name)
    rows = [(pc, line) for pc, line in _line_table(symbol.symtab) if block.start <= pc < block.end]
    # A caller's pc is the address after its call, which may belong to the next statement.
    pc = frame.pc() - (frame.newer() is not None)
    begins = min((start for start, line in rows if symbol.line <= line <= last_line), default=None)
    if begins is None:  # It has no initialiser.
        return frame.find_sal().line > last_line
    later = (start for start, line in rows if start > begins and line > last_line)
    return pc >= min(later, default=begins + 1)


_line_tables: dict[tuple[int, str], list[tuple[int, int]]] = {}


def _line_table(symtab: gdb.Symtab) -> list[tuple[int, int]]:
    key = symtab.static_block().start, symtab.fullname()
    if key not in _line_tables:
        _line_tables[key] = [(row.pc, row.line) for row in symtab.linetable() if row.line]
    return _line_tables[key]


def forget_source() -> None:
    linecache.clearcache()
    _statement_end.cache_clear()


@functools.cache
def _statement_end(file: str, first_line: int, name: str) -> int:
    """The line on which a declaration's initialiser ends."""
    depth = 0
    for number in range(first_line, first_line + _LONGEST_STATEMENT):
        text = linecache.getline(file, number)
        if number == first_line and (declared := re.search(rf"\b{re.escape(name)}\b", text)):
            # Past the bracket that closes a structured binding.
            text = re.sub(r"^[\w\s,]*\]", "", text[declared.end() :])
        for token in _TOKEN.findall(text):
            depth += (token in "({[") - (token in ")}]")
            if depth < 0 or (depth == 0 and token == ";"):
                return number
    return first_line
