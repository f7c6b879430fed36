"""A process's threads, seen without stopping it."""

import contextlib
import os
import time
from pathlib import Path

from torchdbg import cancel
from torchdbg.process.core_file import Dumped
from torchdbg.process.ptrace import stat_fields

_PATIENCE = 1.0


def thread_names(pid: int) -> dict[int, str]:
    """By their ids. Empty once the process has gone."""
    if isinstance(pid, Dumped):
        return dict.fromkeys(pid.core.notes.tids, "")
    found = {}
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found[int(task.name)] = (task / "comm").read_text(errors="replace").rstrip("\n")
    return found


def blocked_thread(pid: int) -> int | None:
    """One that stays in a wait which no signal ends. A debugger would wait for it just as long."""
    if isinstance(pid, Dumped):
        return None
    suspects, deadline = list(thread_names(pid)), time.monotonic() + _PATIENCE
    while suspects := [tid for tid in suspects if _is_blocked(pid, tid)]:
        if time.monotonic() > deadline:
            return suspects[0]
        cancel.check()
        time.sleep(0.005)
    return None


def _is_blocked(pid: int, tid: int) -> bool:
    return stat_fields(f"{pid}/task/{tid}")[:1] == [b"D"]


def is_ending(pid: int, patience: float = 0.5) -> bool:
    """Whether it has died, or does in a moment: gdb can fail on a process before it has gone."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        try:
            os.readlink(f"/proc/{pid}/exe")
        except PermissionError:
            return False
        except OSError:
            return True
        time.sleep(0.01)
    return False
