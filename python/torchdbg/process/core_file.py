"""A core file, the kernel's or gcore's: a process's memory, and the libraries that it had."""

import bisect
import contextlib
import functools
import os
import signal
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from torchdbg.errors import TorchdbgError
from torchdbg.machine import ELF_MACHINE, PAGE_SIZE
from torchdbg.process import core_notes
from torchdbg.process.core_notes import EXECUTABLE, HEADER, LOAD, MAGIC, NOTE, SEGMENT, Mapping
from torchdbg.values.memory import Memory, ReadError

_CORE_TYPE = 4
# With more segments than this, their number is in the first section's header.
_MANY_SEGMENTS = 0xFFFF
_ENTRY, _RANDOM_BYTES, _VDSO = 9, 25, 33
_PACKED = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"\xfd7zXZ": "xz"}
_PACKED |= {b"\x1f\x8b": "gzip", b"BZh": "bzip2"}
_MOST_NAMED = 4


class Dumped(int):
    """The pid of a process that is only a core file.

    What is given this reads the file. In /proc, the number may by now be another process's.
    """

    core: "Core"


def require_live(pid: int) -> None:
    if isinstance(pid, Dumped):
        raise TorchdbgError(
            "that needs a running process, and this is a core file: it can only be looked at. "
            "`torchdbg attach SCRIPT` runs a script."
        )


class Core:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise TorchdbgError(f"cannot read {path}: {error.strerror}") from error
        self._status = os.fstat(self._file)
        try:
            self._parse()
        except TorchdbgError:
            self.close()
            raise
        self._changed: dict[str, bool] = {}
        self._firsts = {e.path: e.start for e in reversed(self.notes.mappings) if not e.offset}
        self.pid = Dumped(self.notes.pid or self.notes.tid)
        self.pid.core = self

    def _parse(self) -> None:
        if not stat.S_ISREG(self._status.st_mode):
            raise TorchdbgError(f"{self.path} is not a core file: it is not a plain file")
        header = self._stored(0, HEADER.size)
        _check_kind(self.path, header)
        fields = HEADER.unpack(header)
        count = fields[10]
        if count == _MANY_SEGMENTS:
            count = int.from_bytes(self._stored(fields[6] + 44, 4), "little") or count
        segments = core_notes.segments(self._stored(fields[5], count * SEGMENT.size))
        self._loads = sorted((e for e in segments if e.type == LOAD), key=lambda e: e.address)
        ends = (each.offset + each.stored for each in segments if each.stored)
        self._full_size = max([fields[5] + count * SEGMENT.size, *ends])
        try:
            self.notes = core_notes.read_notes(
                b"".join(self._stored(e.offset, e.stored) for e in segments if e.type == NOTE)
            )
        except struct.error as error:
            raise TorchdbgError(f"{self.path} is damaged: its notes cannot be read") from error
        if not (self.notes.tid and self.notes.mappings):
            cause = self._shortfall or f"{self.path} is damaged"
            raise TorchdbgError(
                f"{cause}, and lacks the list of threads or of libraries. {_HOW_TO_DUMP}"
            )

    def _stored(self, offset: int, size: int) -> bytes:
        """Short, where the file is."""
        size = min(size, self._status.st_size - offset, 1 << 30)
        return os.pread(self._file, size, offset) if size > 0 else b""

    @property
    def plain_name(self) -> str:
        """A name for the file that needs no quoting."""
        return f"/proc/{os.getpid()}/fd/{self._file}"

    def close(self) -> None:
        os.close(self._file)

    # Memory.

    def read(self, address: int, size: int) -> bytes:
        parts = []
        while size > 0:
            part = self._dumped(address, size) or self._from_file(address, size)
            parts.append(part)
            address, size = address + len(part), size - len(part)
        return b"".join(parts)

    def _load_at(self, address: int) -> core_notes.Segment | None:
        index = bisect.bisect_right(self._loads, address, key=lambda each: each.address) - 1
        load = self._loads[index] if index >= 0 else None
        return load if load and address < load.address + load.size else None

    def _mapping_at(self, address: int) -> Mapping | None:
        mappings = self.notes.mappings
        index = bisect.bisect_right(mappings, address, key=lambda each: each.start) - 1
        return mappings[index] if index >= 0 and address < mappings[index].end else None

    def _dumped(self, address: int, size: int) -> bytes:
        load = self._load_at(address)
        if load is None or (inside := address - load.address) >= load.stored:
            return b""
        if data := self._stored(load.offset + inside, min(size, load.stored - inside)):
            return data
        raise ReadError(f"the memory at {address:#x} is in the part of the core that is cut off")

    def _from_file(self, address: int, size: int) -> bytes:
        """A core leaves out what the process had mapped from a file and not changed."""
        mapping = self._mapping_at(address)
        if mapping is None:
            raise ReadError(f"the core does not hold the memory at {address:#x}")
        if not self.has_changed(mapping.path):
            offset = mapping.offset + address - mapping.start
            if data := _read_file(mapping.path, offset, min(size, mapping.end - address)):
                return data
        raise ReadError(f"that memory was mapped from {mapping.path}, which has changed or gone")

    # Libraries.

    def _dumped_head(self, path: str) -> bytes:
        """A core has the first page of each library, so that it can be recognised."""
        with contextlib.suppress(ReadError, KeyError):
            if (head := self._dumped(self._firsts[path], PAGE_SIZE)).startswith(MAGIC):
                return head
        return b""

    def has_changed(self, path: str) -> bool:
        if path not in self._changed:
            theirs, ours = self._dumped_head(path), _read_file(path, 0, PAGE_SIZE)
            if theirs or not ours:
                self._changed[path] = not ours or _identity(theirs) != _identity(ours)
            else:
                self._changed[path] = os.stat(path).st_mtime > self._status.st_mtime
        return self._changed[path]

    @functools.cached_property
    def code(self) -> list[Mapping]:
        """The executable mappings, in order."""
        found = [each for each in self.notes.mappings if self._is_code(each)]
        if vdso := self._load_at(self.notes.auxiliary.get(_VDSO, 0)):
            found.append(Mapping(vdso.address, vdso.address + vdso.size, 0, "[vdso]"))
        return sorted(found)

    def _is_code(self, mapping: Mapping) -> bool:
        if load := self._load_at(mapping.start):
            return bool(load.flags & EXECUTABLE)
        # gcore has no segment for what it leaves out.
        head = self._dumped_head(mapping.path) or _read_file(mapping.path, 0, PAGE_SIZE)
        if not head:
            return ".so" in os.path.basename(mapping.path)
        first = self._firsts.get(mapping.path, 0)
        loads = [each for each in _segments_in(head) if each.type == LOAD]
        return any(
            each.flags & EXECUTABLE
            and 0
            <= mapping.start - first - (_page(each.address) - _page(loads[0].address))
            < each.address % PAGE_SIZE + each.size
            for each in loads
        )

    @property
    def program(self) -> Path | None:
        mapping = self._mapping_at(self.notes.auxiliary.get(_ENTRY, 0))
        return Path(mapping.path) if mapping else None

    # The process.

    @property
    def signal(self) -> str | None:
        """The one that ended it. gcore's is only the one with which gdb stopped it."""
        if self.notes.signal in (0, signal.SIGSTOP):
            return None
        try:
            return signal.Signals(self.notes.signal).name
        except ValueError:
            return f"signal {self.notes.signal}"

    @property
    def ending(self) -> str:
        if self.signal is None:
            return "dumped while it ran"
        address = self.notes.fault_address
        is_fault = address is not None and self.signal in ("SIGSEGV", "SIGBUS")
        return f"ended by {self.signal}" + (f" at address {address:#x}" if is_fault else "")

    @property
    def owner(self) -> tuple[int, int]:
        """The file's, unless that is root, who may have dumped or copied it for the real one."""
        return (
            (self._status.st_uid, self._status.st_gid) if self._status.st_uid else self.notes.owner
        )

    @functools.cached_property
    def start(self) -> tuple[list[str], dict[str, str]]:
        """Its arguments and its environment, if the top of its first stack can be read."""
        memory, auxiliary = Memory(self.read), self.notes.auxiliary
        with contextlib.suppress(ReadError, KeyError):
            # Going down from there: the auxiliary vector, the environment, argv and argc.
            below = range(auxiliary[_RANDOM_BYTES] // 8 * 8 - 8, 0, -8)
            words = map(memory.word, below)
            first_key, first_value = next(iter(auxiliary.items()))
            while next(words) != first_value or next(words) != first_key:
                pass
            pointers: list[int] = []
            while not 0 < (count := next(words)) < len(pointers):
                pointers.append(count)
            texts = [memory.c_string(e, 1 << 17, "surrogateescape") for e in pointers[::-1] if e]
            return texts[:count], dict(each.partition("=")[::2] for each in texts[count:])
        return self.notes.command.split(), {}

    @property
    def _shortfall(self) -> str | None:
        if self._status.st_size >= self._full_size:
            return None
        sizes = f"{self._status.st_size:,} of {self._full_size:,} bytes"
        return f"{self.path} is cut short: it has {sizes}"

    def problems(self) -> Iterator[str]:
        if self._shortfall:
            yield f"{self._shortfall}, so some stacks and values are missing. {_HOW_TO_DUMP}"
        paths = dict.fromkeys(each.path for each in self.code if each.path.startswith("/"))
        for exists, fate in ((False, "missing here"), (True, "not the same as in the process")):
            lost = [e for e in paths if self.has_changed(e) and os.path.exists(e) == exists]
            if lost:
                more = f" and {len(lost) - _MOST_NAMED} more" * (len(lost) > _MOST_NAMED)
                yield (
                    f"{', '.join(lost[:_MOST_NAMED])}{more} {'are' if lost[1:] else 'is'} {fate}, "
                    "so a stack ends where it reaches one of those files. Open the core where it "
                    "was made, or put the same versions at the same paths."
                )


_HOW_TO_DUMP = "A whole one needs `ulimit -c unlimited` and enough room on the disk."


def _check_kind(path: Path, header: bytes) -> None:
    for magic, packer in _PACKED.items():
        if header.startswith(magic):
            raise TorchdbgError(
                f"{path} is compressed. Unpack it with `{packer} -d`, or for systemd's, "
                "`coredumpctl dump -o FILE`."
            )
    if header.startswith(b"ProblemType:"):
        raise TorchdbgError(f"{path} is apport's report. `apport-unpack` takes the core out of it.")
    if not header:
        raise TorchdbgError(f"{path} is empty. {_HOW_TO_DUMP}")
    if not header.startswith(MAGIC) or len(header) < HEADER.size:
        raise TorchdbgError(f"{path} is not a core file. `gcore PID` makes one.")
    identity, kind, machine = HEADER.unpack(header)[:3]
    if identity[4:6] != b"\2\1" or machine != ELF_MACHINE:
        raise TorchdbgError(f"{path} is not for x86-64, which is all that torchdbg can read")
    if kind != _CORE_TYPE:
        raise TorchdbgError(f"{path} is a program or a library, not a core file")


def _page(address: int) -> int:
    return address - address % PAGE_SIZE


def _read_file(path: str, offset: int, size: int) -> bytes:
    # To open a device could set something off.
    with contextlib.suppress(OSError, OverflowError):
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), size, offset)
    return b""


def _segments_in(head: bytes) -> list[core_notes.Segment]:
    if not head.startswith(MAGIC) or len(head) < HEADER.size:
        return []
    fields = HEADER.unpack_from(head)
    return core_notes.segments(head[fields[5] : fields[5] + fields[10] * SEGMENT.size])


def _identity(head: bytes) -> object:
    """Its layout, and its notes, among which is the build id."""
    segments = _segments_in(head)
    ends = ((e.offset, e.offset + e.stored) for e in segments if e.type == NOTE)
    return segments, [head[start:end] for start, end in ends]
