"""The contents of built-in objects. Callers check the type first."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from torchdbg import cancel
from torchdbg.values.cpython.layout import PythonLayout
from torchdbg.values.memory import Memory, ReadError

_MOST_BYTES = 1 << 28
_BATCH = 256
_ENCODINGS = {1: "latin-1", 4: "utf-32-le"}
_DELETED_HASH = 2**64 - 1


class Objects:
    def __init__(self, memory: Memory, layout: PythonLayout) -> None:
        self.memory = memory
        self.layout = layout
        self._strings: dict[int, str] = {}

    def type_of(self, address: int) -> int:
        return self.memory.word(address + self.layout.type)

    def size(self, address: int) -> int:
        """The length of a tuple, a list or bytes."""
        return self._count(address + self.layout.size)

    def digit_count(self, address: int) -> int:
        """Of an int, with its sign."""
        size = self.memory.signed(address + self.layout.size)
        return (size >> 3) * (1 - (size & 3)) if self.layout.int_tagged else size

    def integer(self, address: int) -> int:
        count, bits = self.digit_count(address), self.layout.int_bits
        data = self._read(address + self.layout.int_digits, abs(count) * 4)
        # By way of text, because shifting digit by digit takes quadratic time.
        digits = [f"{digit:0{bits}b}" for (digit,) in struct.iter_unpack("I", data)]
        magnitude = int("".join(reversed(digits)) or "0", 2)
        return -magnitude if count < 0 else magnitude

    def real(self, address: int) -> float:
        return float(struct.unpack("d", self._read(address + self.layout.float_value, 8))[0])

    def complex_number(self, address: int) -> complex:
        return complex(*struct.unpack("2d", self._read(address + self.layout.complex_value, 16)))

    def byte_string(self, address: int, limit: int = _MOST_BYTES + 1) -> bytes:
        return self._read(address + self.layout.bytes_data, min(self.size(address), limit))

    def string_length(self, address: int) -> int:
        return self._count(address + self.layout.str_length)

    def string(self, address: int) -> str:
        if address not in self._strings:
            self._strings[address] = self.string_start(address, self.string_length(address))
        return self._strings[address]

    def string_start(self, address: int, limit: int) -> str:
        layout = self.layout
        header = self.memory.unsigned(address, layout.str_ascii_data)
        width = header >> layout.str_kind_bit & 7
        if not header >> layout.str_compact_bit & 1:
            start = self.memory.word(address + layout.str_data_pointer)
        elif header >> layout.str_ascii_bit & 1:
            start = address + layout.str_ascii_data
        else:
            start = address + layout.str_compact_data
        data = self._read(start, min(self.string_length(address), limit) * width)
        if width == 2:  # Not UTF-16: two surrogates side by side stay two characters.
            return "".join(map(chr, memoryview(data).cast("H")))
        try:
            return data.decode(_ENCODINGS[width], "surrogatepass")
        except (KeyError, UnicodeDecodeError):
            raise ReadError(f"no valid string at {address:#x}") from None

    def tuple_items(self, address: int) -> Iterator[int]:
        return self._words(address + self.layout.tuple_items, self.size(address))

    def tuple_item(self, address: int, position: int) -> int:
        return self.memory.word(address + self.layout.tuple_items + 8 * position)

    def list_item(self, address: int, position: int) -> int:
        return self.memory.word(self.memory.word(address + self.layout.list_items) + 8 * position)

    def set_size(self, address: int) -> int:
        return self._count(address + self.layout.set_used)

    def set_items(self, address: int) -> Iterator[int]:
        table = self.memory.word(address + self.layout.set_table)
        words = self._words(table, 2 * (self._count(address + self.layout.set_mask) + 1))
        return (
            key for key, code in zip(words, words, strict=True) if key and code != _DELETED_HASH
        )

    def dict_size(self, address: int) -> int:
        return self._count(address + self.layout.dict_used)

    def dict_items(self, address: int) -> Iterator[tuple[int, int]]:
        keys = self.memory.word(address + self.layout.dict_keys)
        values = self.memory.word(address + self.layout.dict_values)
        if values:
            return self.split_items(keys, values)
        return ((key, value) for key, value in self._entries(keys) if value)

    def ordered_dict_items(self, address: int) -> Iterator[tuple[int, int]]:
        """An OrderedDict's order is in a linked list, which `move_to_end` changes alone."""
        entries, values = self.dict_items(address), {}
        node = self.memory.word(address + self.layout.odict_first)
        for _ in range(self.dict_size(address)):
            key = self.memory.word(node)
            while key not in values:
                entry = next(entries, None)
                if entry is None:
                    raise ReadError(f"the OrderedDict at {address:#x} is being changed")
                values[entry[0]] = entry[1]
            yield key, values[key]
            node = self.memory.word(node + self.layout.odict_next)

    def split_items(self, keys: int, values: int) -> Iterator[tuple[int, int]]:
        """The items of a table whose keys are shared between instances."""
        names = [key for key, _ in self._entries(keys)]
        items = values + self.layout.values_items
        order: bytes | range = range(len(names))
        if self.layout.values_order == "before":
            count = self.memory.unsigned(values - 2, 1)
            order = self.memory.read(values - 2 - count, count)[::-1]
        elif self.layout.values_order == "after":
            capacity, count = self.memory.read(values, 2)
            order = self.memory.read(items + 8 * capacity, count)
        for position in order:
            if position < len(names) and (value := self.memory.word(items + 8 * position)):
                yield names[position], value

    def _entries(self, keys: int) -> Iterator[tuple[int, int]]:
        layout, memory = self.layout, self.memory
        if layout.keys_size_is_log2:
            slots = 1 << memory.unsigned(keys + layout.keys_size, 1)
        else:
            slots = memory.word(keys + layout.keys_size)
        count = self._count(keys + layout.keys_count)
        if count > slots:
            raise ReadError(f"no valid dict keys at {keys:#x}")
        index_width = (
            1 if slots <= 1 << 7 else 2 if slots <= 1 << 15 else 4 if slots <= 1 << 31 else 8
        )
        hashless = layout.keys_kind is not None and memory.unsigned(keys + layout.keys_kind, 1)
        width = 2 if hashless else 3
        words = self._words(keys + layout.keys_indices + slots * index_width, count * width)
        return ((entry[-2], entry[-1]) for entry in zip(*[words] * width, strict=True))

    def _words(self, address: int, count: int) -> Iterator[int]:
        for done in range(0, count, _BATCH):
            if done > 64 * _BATCH:  # Short reads leave a request for whoever it was meant for.
                cancel.check()
            yield from self.memory.array(address + 8 * done, min(_BATCH, count - done))

    def _count(self, address: int) -> int:
        count = self.memory.word(address)
        if count >> 40:
            raise ReadError(f"no valid length at {address:#x}")
        return count

    def _read(self, address: int, size: int) -> bytes:
        if size > _MOST_BYTES:
            raise ReadError(f"the object at {address:#x} is too large to read ({size} bytes)")
        return self.memory.read(address, size)
