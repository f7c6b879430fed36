"""All that is known of a job that has run."""

import collections
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torchdbg.diagnose.findings import Exhibit, Finding
from torchdbg.process.launch import Script
from torchdbg.process.records import Entry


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
    # The journal, by kind.
    entries: dict[str, list[Entry]] = field(default_factory=lambda: collections.defaultdict(list))
    # For the report as a whole.
    exhibits: list[Exhibit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def name(self, pid: int, label: str) -> str:
        """A process, as a sentence names it."""
        return label or ("the main process" if pid == self.pid else f"process {pid}")

    def command(self, *words: str) -> str:
        """A torchdbg command with these words, on the same script."""
        python = ("--python", self.python) if self.python else ()
        return shlex.join(["torchdbg", *words, *python, *self.script.words])


Diagnoser = Callable[[Evidence], Iterable[Finding]]
