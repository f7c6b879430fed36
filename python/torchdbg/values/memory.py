"""Typed reads on top of `read(address, size)`."""

from __future__ import annotations

import struct
from collections.abc import Callable

from torchdbg.errors import TorchdbgError

Read = Callable[[int, int], bytes]

_PAGE = 4096
_ADDRESS_LIMIT = 1 << 57  # The top of user space, with five-level page tables.


class ReadError(TorchdbgError):
    """The memory is not mapped, or does not hold what it should."""


class Memory:
    """Reads that are complete or raise ReadError, whatever address a stray pointer gives."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def read(self, address: int, size: int) -> bytes:
        if size == 0:
            return b""
        if size > 0 and _PAGE <= address <= _ADDRESS_LIMIT - size:
            data = self._read(address, size)
            if len(data) == size:
                return data
        raise ReadError(f"cannot read {size} bytes at {address:#x}")

    def unsigned(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def signed(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little", signed=True)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def array(self, address: int, count: int, code: str = "Q") -> tuple[int, ...]:
        data = self.read(address, count * struct.calcsize(code))
        return struct.unpack(f"{count}{code}", data)

    def c_string(self, address: int, limit: int = 1024, errors: str = "replace") -> str:
        data = b""
        while b"\0" not in data and len(data) < limit:
            here = address + len(data)
            # The next page may not be mapped.
            data += self.read(here, min(128, _PAGE - here % _PAGE))
        return data.partition(b"\0")[0].decode(errors=errors)


class CachedMemory(Memory):
    """Memory of a process that stays stopped. Small reads are served from whole pages."""

    _MOST_PAGES = 4096

    def __init__(self, read: Read) -> None:
        super().__init__(read)
        self._pages: dict[int, bytes] = {}

    def read(self, address: int, size: int) -> bytes:
        start = address % _PAGE
        if not 0 < size <= _PAGE - start:
            return super().read(address, size)
        page = self._pages.get(address - start)
        if page is None:
            if len(self._pages) >= self._MOST_PAGES:
                self._pages.clear()
            try:
                page = self._pages[address - start] = super().read(address - start, _PAGE)
            except ReadError:  # A core file may hold only part of a page.
                return super().read(address, size)
        return page[start : start + size]
