"""Looking at a process while its fatal signal waits in csrc/runtime/crashes.cpp."""

import contextlib
import os
import signal
from collections.abc import Iterator

from torchdbg.diagnose import crashes, places
from torchdbg.diagnose.crashes import Crash, MappedFile
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding
from torchdbg.errors import TorchdbgError
from torchdbg.machine import FAULT_ADDRESS_OFFSET, PAGE_SIZE
from torchdbg.process.mappings import Mapping, mapping_at, mappings
from torchdbg.process.records import Entry
from torchdbg.process.threads import thread_names
from torchdbg.render.values import ValueRenderer
from torchdbg.stack.frames import Frame, Stack
from torchdbg.stack.reader import Reader
from torchdbg.stack.snapshot import Holder, python_stacks
from torchdbg.stack.variables import tensors_in
from torchdbg.supervise.job import Job
from torchdbg.values.memory import Memory

_MOST_SCANNED, _MOST_FRAMES_WITH_TENSORS = 1 << 22, 8
# A pool can crash without end, and each look takes time.
_MOST_CRASHES = 16
_OPENMP = ("libgomp", "libiomp", "libomp")
_NEAR_STACK = 16 * PAGE_SIZE


class CrashWatch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._crashes: list[Crash] = []
        self._seen = 0

    def tick(self) -> None:
        entries = self._job.evidence.entries["crash"]
        with contextlib.closing(Holder()) as holder:
            while self._seen < len(entries):
                entry, self._seen = entries[self._seen], self._seen + 1
                try:
                    if entry["pid"] in self._job.evidence.members and self._seen <= _MOST_CRASHES:
                        self._crashes.append(self._look(entry, holder))
                finally:
                    self._job.records.release(entry["pid"])

    def _look(self, entry: Entry, holder: Holder) -> Crash:
        pid, sender = entry["pid"], entry.get("sender")
        crash = Crash(pid, entry["time"], entry["signal"], sender if sender != pid else None)
        crash.address = entry.get("address")
        with (
            contextlib.suppress(TorchdbgError),
            contextlib.closing(Reader(pid, self._job.interpreter)) as reader,
        ):
            _take_stack(crash, _stack_of(entry["tid"], reader, holder), reader)
            crash.tensors.extend(_tensors(crash.stack, reader))
        if crash.address and (mapping := mapping_at(mappings(pid), crash.address)):
            crash.mapped = _mapped_file(pid, mapping, crash.address) if mapping.inode else None
        return crash

    def diagnose(self, evidence: Evidence) -> Iterator[Finding]:
        """Of crashes at one place, the first stands for all."""
        told = set()
        for crash in self._crashes:
            finding = crashes.finding(crash, evidence)
            if (place := (crash.signal, finding.locations[:1])) not in told:
                told.add(place)
                yield finding


def _stack_of(tid: int, reader: Reader, holder: Holder) -> Stack:
    problems: tuple[str, ...] = ()
    try:
        with holder.held(reader, launched=True) as held:
            threads = held
    except TorchdbgError as error:
        threads = python_stacks(reader, thread_names(reader.pid))
        problems = (f"there are no C++ frames: {error}",)
    stack = next((each.stack for each in threads if each.tid == tid), Stack(()))
    if not stack.first_python():
        stack = _with_master(stack, [each.stack for each in threads])
    return Stack(stack.frames, (*stack.problems, *problems))


def _with_master(stack: Stack, others: list[Stack]) -> Stack:
    """An OpenMP thread works for the one that has entered the same parallel region."""

    def regions(frames: tuple[Frame, ...]) -> list[int]:
        names = (each.library.name if each.library else "" for each in frames)
        return [at for at, name in enumerate(names) if name.startswith(_OPENMP)]

    masters = [each for each in others if each.first_python() and regions(each.frames)]
    if len(masters) != 1 or not regions(stack.frames):
        return stack
    own, master = stack.frames[: regions(stack.frames)[0]], masters[0].frames
    start = next(at for at, each in enumerate(master) if each.is_python)
    callers = master[max(regions(master[:start]), default=-1) + 1 :]
    problem = f"it struck an OpenMP thread, whose master's frames follow from {callers[0].function}"
    return Stack((*own, *callers), (*stack.problems, problem))


def _take_stack(crash: Crash, stack: Stack, reader: Reader) -> None:
    """From the frame that the signal struck, below all the handlers."""
    natives = [(at, each.native) for at, each in enumerate(stack.frames) if each.native]
    handlers = [(at, each) for at, each in natives if each.is_signal_handler]
    start = handlers[-1][0] + 1 if handlers else 0
    crash.stack = places.own_part(Stack(stack.frames[start:], stack.problems))
    # faulthandler raises the signal anew, which loses its address.
    if handlers[1:] and crash.address is None and crash.signal in (signal.SIGSEGV, signal.SIGBUS):
        crash.address = Memory(reader.read).word(handlers[-1][1].sp + FAULT_ADDRESS_OFFSET)
    top = next((each.sp for at, each in natives if at >= start), 0)
    crash.has_overflowed = bool(crash.address and top and abs(crash.address - top) < _NEAR_STACK)


def _tensors(stack: Stack, reader: Reader) -> Iterator[tuple[Frame, str, str]]:
    python, renderer = reader.python(), ValueRenderer(reader.read, most_scanned=_MOST_SCANNED)
    frames = [each for each in stack.frames if each.python and not each.fold]
    for frame in frames[:_MOST_FRAMES_WITH_TENSORS]:
        assert frame.python
        for name, value in tensors_in(python, frame.python):
            yield frame, name, renderer.one_line(value)


def _mapped_file(pid: int, mapping: Mapping, address: int) -> MappedFile:
    path = mapping.path.removesuffix(" (deleted)")
    size = free = None
    # One that was removed can still be reached through the process.
    descriptors = [f"/proc/{pid}/fd/{each}" for each in _listed(f"/proc/{pid}/fd")]
    for name in (path, f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}", *descriptors):
        with contextlib.suppress(OSError):
            if size is None and (status := os.stat(name)).st_ino == mapping.inode:
                size = status.st_size
    with contextlib.suppress(OSError):
        disk = os.statvfs(f"/proc/{pid}/root{os.path.dirname(path)}")
        free = disk.f_bavail * disk.f_frsize if os.path.dirname(path) != "/" else None
    return MappedFile(path, address - mapping.start + mapping.offset, size, free)


def _listed(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []
