"""A job that has gone quiet: what each thread waits for, and what it holds."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from torchdbg.diagnose.findings import Location
from torchdbg.process.records import Entry
from torchdbg.process.waits import Wait
from torchdbg.stack.frames import Stack


@dataclass(frozen=True)
class Lock:
    # A Python lock's address; for one between processes, ("shared", its inode).
    key: Hashable
    # As the source names it.
    name: str
    # Where the thread took it, or waits for it.
    place: Location
    # Of that frame, from the oldest.
    depth: int = 0
    # By `with`. After a bare acquire(), another thread may be the one to release it.
    is_block: bool = False


@dataclass(eq=False)
class Thread:
    process: "Process"
    tid: int
    name: str
    wait: Wait
    # Only Python's frames, until the job is known to hang. A forked child's parent's are left out.
    stack: Stack
    is_busy: bool
    has_woken: bool
    # The library that made the system call, and the file that it is about.
    library: str = ""
    file: str = ""
    holds: list[Lock] = field(default_factory=list)
    wants: Lock | None = None
    # The thread that it joins, or that owns the mutex or the GIL that it wants; and which of these.
    after: int | None = None
    reason: str = ""

    @property
    def is_main(self) -> bool:
        return self.tid == self.process.pid

    @property
    def title(self) -> str:
        if self.is_main:
            return self.process.name
        return f"thread {self.name}" + f" of {self.process.name}" * (not self.process.is_main)


@dataclass(eq=False)
class Process:
    pid: int
    # "worker 0".
    name: str
    is_main: bool
    is_python: bool
    # "index 5".
    doing: str = ""
    index: int | str | None = None
    fork: Entry | None = None
    threads: list[Thread] = field(default_factory=list)


@dataclass
class Scene:
    # For how long there has been no progress.
    seconds: float
    processes: list[Process] = field(default_factory=list)
    # Whether much has been written in that time.
    has_written: bool = False

    @property
    def threads(self) -> list[Thread]:
        return [thread for each in self.processes for thread in each.threads]

    def blocker(self, thread: Thread) -> tuple[Thread, Lock | None] | None:
        """The thread that this one waits for, and its hold of the lock if there is one."""
        for other in self.threads:
            if other.tid == thread.after:
                return other, None
        if thread.wants is None:
            return None
        is_shared = isinstance(thread.wants.key, tuple)
        others = self.threads if is_shared else thread.process.threads
        holds = [(other, e) for other in others for e in other.holds if e.key == thread.wants.key]
        is_alone = len(others) == 1
        sure = (each for each in holds if each[0] is not thread or each[1].is_block or is_alone)
        return min(sure, key=lambda each: each[0] is thread, default=None)


GIL, MUTEX, JOIN = "the GIL", "a mutex", "the end"
