"""Another process's memory, and the files that are mapped into it."""

import bisect
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.machine import PAGE_SIZE
from torchdbg.process.core_file import Dumped, require_live
from torchdbg.symbols.binary import Binary, open_binary
from torchdbg.values.memory import ReadError

_DELETED = " (deleted)"


class Memory:
    """Reads neither stop the process nor need to trace it, so they work beside gdb."""

    def __init__(self, pid: int) -> None:
        self._core = pid.core if isinstance(pid, Dumped) else None
        if self._core:
            return
        try:
            self._file = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except OSError as error:
            raise TorchdbgError(f"cannot read the memory of pid {pid}: {error.strerror}") from error

    def read(self, address: int, size: int) -> bytes:
        if self._core:
            return self._core.read(address, size)
        try:
            data = os.pread(self._file, size, address)
            while 0 < len(data) < size and (
                more := os.pread(self._file, size - len(data), address + len(data))
            ):
                data += more
        except (OSError, OverflowError):
            data = b""
        if len(data) != size:
            raise ReadError(f"cannot read {size} bytes at {address:#x}")
        return data

    def close(self) -> None:
        if not self._core:
            os.close(self._file)


def write_memory(pid: int, changes: Iterable[tuple[int, bytes]]) -> None:
    """In order. It is for our own data only: code is written through gdb, which has traps in it."""
    require_live(pid)
    try:
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as file:
            for address, data in changes:
                if os.pwrite(file.fileno(), data, address) != len(data):
                    raise OSError(0, "it has ended")
    except OSError as error:
        raise TorchdbgError(f"cannot write to pid {pid}: {error.strerror}") from error


@dataclass(frozen=True)
class Module:
    """The code of one executable or library, where a process has it."""

    path: Path
    start: int
    end: int
    offset: int
    # The file was replaced or removed after it was loaded, so what is on disk is not this.
    is_stale: bool = False

    @property
    def binary(self) -> Binary:
        if self.is_stale:
            raise TorchdbgError(f"{self.path} has been removed or replaced since it was loaded")
        return open_binary(self.path)

    @property
    def bias(self) -> int:
        """What to add to an address in the file."""
        for segment in self.binary.code_segments:
            if (
                segment.offset // PAGE_SIZE * PAGE_SIZE
                <= self.offset
                < segment.offset + segment.size
            ):
                return self.start - self.offset - (segment.address - segment.offset)
        raise TorchdbgError(f"{self.path} is not mapped as a library would be")


class Modules:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.all: list[Module] = []
        if isinstance(pid, Dumped):
            for start, end, offset, path in pid.core.code:
                stale = path.startswith("/") and pid.core.has_changed(path)
                self.all.append(Module(Path(path), start, end, offset, stale))
            return
        try:
            maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        except OSError as error:
            raise TorchdbgError(f"cannot read the maps of pid {pid}: {error.strerror}") from error
        for line in maps.split("\n"):
            fields = line.split(None, 5)
            if len(fields) == 6 and "x" in fields[1] and fields[5].startswith(("/", "[vdso]")):
                start, end = (int(each, 16) for each in fields[0].split("-"))
                path = fields[5].replace("\\012", "\n")
                stale = path.endswith(_DELETED)
                module = Module(
                    Path(path.removesuffix(_DELETED)), start, end, int(fields[2], 16), stale
                )
                self.all.append(module)

    @property
    def program(self) -> Module | None:
        pid = self._pid
        if isinstance(pid, Dumped):
            return next((each for each in self.all if each.path == pid.core.program), None)
        try:
            return self.of(Path(f"/proc/{pid}/exe"))
        except OSError:
            return None  # It has ended.

    def at(self, address: int) -> Module | None:
        index = bisect.bisect_right(self.all, address, key=lambda module: module.start) - 1
        return self.all[index] if index >= 0 and address < self.all[index].end else None

    def of(self, path: Path) -> Module | None:
        real = path.resolve()
        return next((module for module in self.all if module.path == real), None)

    def named(self, *prefixes: str) -> list[Module]:
        return [module for module in self.all if module.path.name.startswith(prefixes)]
