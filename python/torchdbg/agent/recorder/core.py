"""The record and the journal of this process, and all that the recorder's parts share."""

import contextlib
import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from ..exceptions import Uncaught
from ..hooks import ImportWatcher
from ..runtime import Runtime, admit_tracer, map_file
from .places import Place
from .record import NOBODY, Record

JOURNAL = "journal"


class Recorder:
    def __init__(
        self, options: dict[str, Any], imports: ImportWatcher, runtime: Runtime, uncaught: Uncaught
    ) -> None:
        self.options = options
        self.folder: str = options["folder"]
        self.imports = imports
        self.runtime = runtime
        self.uncaught = uncaught
        # Called in a forked child, once it has a record of its own.
        self.after_fork: list[Callable[[], None]] = []
        # Called when the process has become a worker or a rank.
        self.on_role: list[Callable[[], None]] = []
        # Called when it leaves its process group, which the other ranks will notice at once.
        self.on_leaving: list[Callable[[], None]] = []
        # The main thread's stack when OpenMP first made threads.
        self.openmp_start: list[Place] | None = None
        self.journal = self._open_journal()
        # A fork maps its own file at the same address, so a reference to this stays good.
        self.record = Record.from_address(self._map_record(None))
        self._begin(
            os.getppid(), self._inherited_rank(), is_copy="--multiprocessing-fork" in sys.argv
        )
        os.register_at_fork(after_in_child=self._after_fork)

    def _open_journal(self) -> int:
        """It stays open, since a process that is out of descriptors has much to tell."""
        journal = os.open(os.path.join(self.folder, JOURNAL), os.O_WRONLY | os.O_APPEND)
        self._journal_identity = _identity(journal)
        return journal

    def _map_record(self, address: int | None) -> int:
        path = os.path.join(self.folder, str(os.getpid()))
        blank = Record(worker=NOBODY, rank=NOBODY)
        with open(path + ".new", "w+b", buffering=0) as file:
            file.write(bytes(blank))  # On a full disk, a store to a hole would be a SIGBUS.
            address = map_file(file.fileno(), ctypes.sizeof(Record), address)
        os.rename(path + ".new", path)
        return address

    def _inherited_rank(self) -> int:
        path = os.path.join(self.folder, str(os.getppid()))
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            return int(Record.from_buffer_copy(file.read()).rank)
        return NOBODY

    def _begin(self, parent: int, rank: int, is_copy: bool) -> None:
        self.record.parent, self.record.rank = parent, rank
        admit_tracer(self.options["debugger"])
        self.log("start", parent=parent, is_copy=is_copy)

    def _after_fork(self) -> None:
        rank, address = self.record.rank, ctypes.addressof(self.record)
        try:
            self._map_record(address)
        except OSError:
            map_file(-1, ctypes.sizeof(Record), address)  # Or it would write in its parent's.
        self._begin(os.getppid(), rank, is_copy=True)
        for action in self.after_fork:
            action()

    def take_role(self, **fields: int) -> None:
        for name, value in fields.items():
            setattr(self.record, name, value)
        for action in self.on_role:
            action()

    def log(self, kind: str, **facts: object) -> None:
        """Add a line to the journal, which all processes share. It never fails the script."""
        record = self.record
        entry = {
            "kind": kind,
            "pid": os.getpid(),
            "time": time.monotonic(),
            "label": record.label,
            "doing": record.doing,
            "index": record.index,
            **facts,
        }
        with contextlib.suppress(OSError):
            # The script may have closed it, as a daemon does.
            if _identity(self.journal) != self._journal_identity:
                self.journal = self._open_journal()
            os.write(self.journal, json.dumps(entry, default=str).encode() + b"\n")


def _identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino
