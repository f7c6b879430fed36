"""What the dynamic loader would put in a library's pointers, worked out from its file."""

import numpy as np

from torchdbg.symbols.binary import Binary

_RELOCATION = np.dtype([("at", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_SYMBOL = np.dtype([("other", "V8"), ("value", "<i8"), ("size", "<u8")])


class Relocations:
    def __init__(self, binary: Binary) -> None:
        def table(name: str) -> bytes:
            section = binary.section(name)
            return binary.read(section.address, section.size) if section else b""

        self._entries = np.frombuffer(table(".rela.dyn"), _RELOCATION)
        self._symbols = np.frombuffer(table(".dynsym"), _SYMBOL)
        self._order = np.argsort(self._entries["at"])
        self._places = self._entries["at"][self._order]

    def pointer_at(self, address: int) -> int | None:
        """None if nothing is put there, or something of another library."""
        position = int(np.searchsorted(self._places, np.uint64(max(address, 0))))
        if position == len(self._places) or self._places[position] != address:
            return None
        entry = self._entries[self._order[position]]
        base = int(self._symbols[entry["symbol"]]["value"])
        return None if entry["symbol"] and not base else base + int(entry["addend"])
