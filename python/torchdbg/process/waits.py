"""What a thread waits for in the kernel, and whether it runs. None of this stops it."""

import contextlib
import enum
import os
from dataclasses import dataclass, replace

import psutil

from torchdbg.errors import TorchdbgError
from torchdbg.machine import WAITING_CALLS
from torchdbg.process.ptrace import PROC, stat_fields, status
from torchdbg.values.memory import Memory

_TICKS = os.sysconf("SC_CLK_TCK")
_FUTEX_WAITS, _FUTEX_PRIVATE = (0, 9), 128
# These take milliseconds, where a negative number means for ever. The others take a pointer.
_IN_MILLISECONDS = (7, 232, 281)


class Kind(enum.Enum):
    RUNNING = "is running"
    STOPPED = "is stopped by a signal"
    DISK = "waits for a disk or a network file system"
    FUTEX = "waits for a lock or a condition"
    SLEEP = "sleeps"
    FILE = "waits for a file, a pipe or a socket"
    CHILD = "waits for a child to end"
    OTHER = "waits in the kernel"


@dataclass(frozen=True)
class Wait:
    kind: Kind
    is_timed: bool = False
    # Where it called the kernel.
    pc: int = 0
    # A futex's address, a child's pid, or the first descriptor.
    subject: int | None = None
    is_private: bool = False


@dataclass(frozen=True)
class Effort:
    seconds: float
    # How often it has gone to sleep.
    naps: int
    is_runnable: bool


def effort_of(pid: int, tid: int) -> Effort | None:
    with contextlib.suppress(LookupError):
        fields = stat_fields(f"{pid}/task/{tid}")
        naps = int(status(f"{pid}/task/{tid}").get("voluntary_ctxt_switches", 0))
        if fields[0] != b"Z":
            return Effort((int(fields[11]) + int(fields[12])) / _TICKS, naps, fields[0] == b"R")
    return None


def wait_of(pid: int, tid: int, memory: Memory | None) -> Wait:
    state = status(f"{pid}/task/{tid}").get("State", "?")[0]
    if state in "TtD":
        return Wait(Kind.DISK if state == "D" else Kind.STOPPED)
    # One that waits for the GIL wakes every few milliseconds.
    for _ in range(20):
        try:
            text = (PROC / f"{pid}/task/{tid}/syscall").read_text()
        except OSError:
            return Wait(Kind.RUNNING if state == "R" else Kind.OTHER)
        if len(text.split()) == 9:
            return parse_wait(text, memory)
        os.sched_yield()
    return Wait(Kind.RUNNING)


def parse_wait(text: str, memory: Memory | None) -> Wait:
    """From /proc's line: the call's number, six arguments, the stack pointer and the pc."""
    number, *arguments, _, pc = (int(each, 0) for each in text.split())
    what, position = WAITING_CALLS.get(number, ("", None))
    timeout = arguments[position] if position else 0
    is_timed = not timeout & 1 << 31 if number in _IN_MILLISECONDS else timeout != 0
    wait, first = Wait(Kind.OTHER, is_timed, pc), arguments[0]
    if what == "restart":
        # A wait that a stop has cut short goes on under this number, with its old arguments.
        is_futex = first > 1 << 16 and arguments[1] & 0x7F in _FUTEX_WAITS and arguments[1] >> 7
        what, wait = "futex" if is_futex else "sleep", replace(wait, is_timed=True)
    if what == "futex":
        return replace(
            wait, kind=Kind.FUTEX, subject=first, is_private=bool(arguments[1] & _FUTEX_PRIVATE)
        )
    if what == "sleep":
        return replace(wait, kind=Kind.SLEEP, is_timed=True)
    if what == "child":
        return replace(wait, kind=Kind.CHILD, subject=first if number == 61 else arguments[1])
    if what == "poll" and memory and arguments[1]:
        with contextlib.suppress(TorchdbgError):
            return replace(wait, kind=Kind.FILE, subject=memory.signed(first, 4))
    if what in ("file", "poll", "select"):
        return replace(wait, kind=Kind.FILE, subject=first if what == "file" else None)
    return wait


def file_of(pid: int, descriptor: int) -> str:
    """As /proc names it, or for a network socket "tcp:HOST:PORT" with the other end's."""
    try:
        name = os.readlink(PROC / f"{pid}/fd/{descriptor}")
    except OSError:
        return ""
    if name.startswith("socket:"):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # It has had this name since psutil 6.
            for each in (getattr(process, "net_connections", None) or process.connections)():
                if each.fd == descriptor and each.raddr:
                    return f"tcp:{each.raddr[0]}:{each.raddr[1]}"
    return name
