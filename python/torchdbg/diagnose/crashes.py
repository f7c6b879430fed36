"""Fatal signals: where they struck and, for a bad address, what was mapped there."""

import signal
from dataclasses import dataclass, field
from pathlib import Path

from torchdbg.diagnose import places
from torchdbg.diagnose.endings import signal_name
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding, Frames
from torchdbg.diagnose.kills import amount
from torchdbg.stack.frames import Frame, Stack

_SHARED = ("/dev/shm/", "/memfd:", "/SYSV", "/dev/zero")
_FIRST_PAGES = 1 << 16


@dataclass(frozen=True)
class MappedFile:
    path: str
    # Of the bad address in the file.
    offset: int
    # These two are None if the file is out of reach.
    size: int | None
    free: int | None


@dataclass
class Crash:
    pid: int
    time: float
    signal: int
    # Another process, if one sent the signal.
    sender: int | None
    address: int | None = None
    mapped: MappedFile | None = None
    has_overflowed: bool = False
    stack: Stack = field(default_factory=lambda: Stack((), ("it ended before it could be read",)))
    # Each one's frame, name and summary.
    tensors: list[tuple[Frame, str, str]] = field(default_factory=list)


def finding(crash: Crash, evidence: Evidence) -> Finding:
    record, who = evidence.members[crash.pid].record, evidence.name_of(crash.pid)
    where = places.located(crash.stack, "crashes")
    tables, origins = places.involved(crash.tensors, crash.stack)
    function = places.working_function(crash.stack)
    fault, cause, advice = _cause(crash)
    return Finding(
        "crash",
        f"{who} crashed with {signal_name(crash.signal)}{places.at(where)}"
        + f", {record.doing}" * bool(record.doing)
        + (f", in {function.function}" if function else "")
        + f": {cause}" * bool(cause),
        (*where, *origins),
        advice,
        (Frames(f"Stack of {who}", crash.stack), *tables),
        {
            "process": who,
            "pid": crash.pid,
            "index": record.index,
            "signal": signal_name(crash.signal),
            "function": function.function if function else None,
            "address": crash.address,
            "fault": fault,
        },
        evidence.command("attach"),
        evidence.standing,
        crash.time,
    )


def _cause(crash: Crash) -> tuple[str | None, str, str]:
    """A word for the JSON, the words for the summary, and the advice."""
    look = "`attach` stops at the crash, in the process where it happens."
    if crash.sender:
        return "sent", f"pid {crash.sender} sent it the signal", "Find out why that process did."
    if crash.signal == signal.SIGBUS and crash.mapped:
        return _bus_error(crash.mapped)
    if crash.has_overflowed:
        advice = "Bound the recursion. If it is meant, raise `ulimit -s`."
        return "stack-overflow", "its stack overflowed", advice
    if crash.signal == signal.SIGABRT:
        return None, "", f"The reason for an abort is usually printed just before it. {look}"
    if crash.signal == signal.SIGILL:
        return None, "", f"The library may be built for a newer CPU than this one. {look}"
    if crash.signal != signal.SIGSEGV or crash.address is None:
        return None, "", look
    if crash.mapped:
        advice = f"Copy the data before changing it, or map it for writing. {look}"
        return "mapped-file", f"it may not write to {crash.mapped.path}, as that is mapped", advice
    # The processor gives no address for one that no process could have.
    kind = (
        "a null or wild pointer" if crash.address < _FIRST_PAGES else f"address {crash.address:#x}"
    )
    return "bad-address", f"it used {kind}", f"Check the indices, sizes and strides there. {look}"


def _bus_error(mapped: MappedFile) -> tuple[str, str, str]:
    is_cut = mapped.size is not None and mapped.offset >= mapped.size
    cut = f"has {mapped.size} bytes, and byte {mapped.offset} was wanted"
    if mapped.path.startswith(_SHARED) and is_cut:
        advice = "Find what shrinks it, or map no more than its size. More room will not help."
        return "shared-memory", f"the shared memory {mapped.path} {cut}", advice
    if mapped.path.startswith(_SHARED):
        left = "" if mapped.free is None else f" ({amount(mapped.free)} free in /dev/shm)"
        advice = (
            "Give /dev/shm more room (Docker: --shm-size), "
            "or use smaller batches, fewer workers or a lower prefetch_factor."
        )
        return "shared-memory", f"shared memory ran out{left}", advice
    if is_cut:
        advice = "Something cut or rewrote it while it was mapped. Write a new file, and rename it."
        return "mapped-file", f"the mapped file {mapped.path} {cut}", advice
    if mapped.free == 0:
        advice = f"Free some space in {Path(mapped.path).parent}."
        return "mapped-file", f"the disk of the mapped file {mapped.path} is full", advice
    advice = "It was rewritten while it was mapped, or its disk or server failed: see `dmesg`."
    return "mapped-file", f"the mapped file {mapped.path} could not be read", advice
