"""All that is known of a job that has run."""

import collections
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torchdbg.agent.recorder.record import Record
from torchdbg.diagnose.findings import Exhibit, Finding, Standing
from torchdbg.process.launch import Script
from torchdbg.process.records import Entry
from torchdbg.stack.frames import Stack


@dataclass(frozen=True)
class Holder:
    """A variable that has grown along with a process's memory."""

    # As the script could write it: "self.cache".
    name: str
    # The files whose code was seen to reach it.
    files: tuple[str, ...]
    items: int
    # None if it cannot be told, as for tensors that keep their graphs.
    size: int | None
    has_graph: bool = False
    is_function_cache: bool = False


@dataclass
class Growth:
    # Times and sizes in bytes, since its imports ended. Mapped files do not count.
    sizes: list[tuple[float, int]] = field(default_factory=list)
    # The likeliest first.
    holders: list[Holder] = field(default_factory=list)
    # What it was running, each time that it was seen to have grown.
    stacks: list[Stack] = field(default_factory=list)

    @property
    def bytes(self) -> int:
        return self.sizes[-1][1] - self.sizes[0][1] if self.sizes else 0

    @property
    def is_notable(self) -> bool:
        return self.bytes >= 32 << 20


@dataclass
class Member:
    """One of the job's Python processes."""

    pid: int
    record: Record
    # Its "fork" entry, for as long as it runs.
    fork: Entry | None = None
    # It runs the script's own code: it was forked, or multiprocessing started it.
    is_copy: bool = False
    # When it was last seen alive.
    seen: float = 0.0
    has_ended: bool = False
    # Its exit status or, negative, its signal. Only some are learnt.
    code: int | None = None
    growth: Growth = field(default_factory=Growth)
    # By how much each of the kernel's counters of OOM kills moved as it ended.
    oom_kills: dict[str, int] = field(default_factory=dict)


@dataclass
class Evidence:
    script: Script
    # What was given for --python.
    python: str | None
    # The processes' own files are here until the report is made.
    folder: Path
    pid: int = 0
    # As a shell gives it. None while the script runs.
    status: int | None = None
    members: dict[int, Member] = field(default_factory=dict)
    # The signals that came to torchdbg and were passed on.
    passed_on: list[int] = field(default_factory=list)
    # The members that were alive when the first of them came.
    interrupted: set[int] = field(default_factory=set)
    # The journal, by kind.
    entries: dict[str, list[Entry]] = field(default_factory=lambda: collections.defaultdict(list))
    # For the report as a whole.
    exhibits: list[Exhibit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        """Only another machine asks before the end, and then for a reason."""
        return self.status != 0

    @property
    def standing(self) -> Standing:
        """Of a failure in one of its processes or threads."""
        return Standing.FAILURE if self.has_failed else Standing.WARNING

    def name(self, pid: int, label: str) -> str:
        """A process, as a sentence names it."""
        return label or ("the main process" if pid == self.pid else f"process {pid}")

    def name_of(self, pid: int) -> str:
        return self.name(pid, self.members[pid].record.label if pid in self.members else "")

    def command(self, *words: str) -> str:
        """A torchdbg command with these words, on the same script."""
        python = ("--python", self.python) if self.python else ()
        return shlex.join(["torchdbg", *words, *python, *self.script.words])


Diagnoser = Callable[[Evidence], Iterable[Finding]]
