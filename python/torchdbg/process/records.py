"""The private folder of a script that we started, and what its processes write down there."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchdbg import _native
from torchdbg.agent.recorder.record import Record
from torchdbg.process.channel import private_folder

# Every entry has kind, pid, time (monotonic), and the record's label, doing and index.
Entry = dict[str, Any]


class Records:
    def __init__(self) -> None:
        self._private = private_folder()
        self.folder = Path(self._private.name)
        self._journal = (self.folder / "journal").open("x+b", buffering=0)
        self._pending = b""
        # Variables for the script, beside those that it inherits.
        self.environment: dict[str, str] = {}
        # What agent/start.py is given.
        self.options: dict[str, Any] = {
            "folder": str(self.folder),
            "debugger": os.getpid(),
            "runtime": str(Path(_native.__file__).with_name("libtorchdbg_runtime.so")),
            "parts": [],
        }

    def add_part(self, module: str, **options: object) -> None:
        """Have each process start this module of the agent. Call it before the launch."""
        self.options["parts"].append(module)
        self.options |= options

    def of(self, pid: int) -> Record | None:
        return read_record(self.folder, pid)

    def release(self, pid: int) -> None:
        """Let the thread go on that waits to be looked at."""
        with contextlib.suppress(OSError), open(self.folder / str(pid), "r+b") as file:
            file.write(bytes(Record.is_held.size))

    def forget(self, pid: int) -> None:
        (self.folder / str(pid)).unlink(missing_ok=True)

    def new_entries(self) -> Iterator[Entry]:
        *lines, self._pending = (self._pending + self._journal.readall()).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError):  # A full disk cuts a line short.
                yield json.loads(line)

    def close(self) -> None:
        self._journal.close()
        self._private.cleanup()


def read_record(folder: Path, pid: int) -> Record | None:
    try:
        return Record.from_buffer_copy((folder / str(pid)).read_bytes())
    except (OSError, ValueError):
        return None
