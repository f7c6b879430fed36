"""Stopping at a crash in a process that has no gdb yet.

Its signal handler tells us through a pipe, and waits. Once gdb is in, the handler returns, and the
signal comes again at the same instruction.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torchdbg.errors import TorchdbgError
from torchdbg.process.records import Records

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class Crashes:
    def __init__(self, records: Records, processes: Mapping[int, Process]) -> None:
        self._records = records
        self._processes = processes
        path = records.folder / "crashes"
        os.mkfifo(path, 0o600)
        # With a writer of our own, it never comes to an end.
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        records.add_part("recorder.crashes", crash_file=str(path))

    def fileno(self) -> int:
        return self._pipe

    def on_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            # Each line is written whole, and this takes all that a pipe can hold.
            for line in os.read(self._pipe, 1 << 20).splitlines():
                pid = json.loads(line)["pid"]
                try:
                    if process := self._processes.get(pid):
                        self._meet(process)
                finally:
                    self._records.release(pid)

    @staticmethod
    def _meet(process: Process) -> None:
        if process.settings.may_stop:
            try:
                _ = process.native
            except TorchdbgError as error:
                process.note(f"it has crashed, and cannot be looked into: {error}")
            else:
                process.native_stops.is_doomed = True
                process.context.echoes.note_death()

    def close(self) -> None:
        os.close(self._pipe)
