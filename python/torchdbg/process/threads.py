"""A process's threads, seen without stopping it."""

import contextlib
import os
import time
from pathlib import Path


def thread_names(pid: int) -> dict[int, str]:
    """By their ids. Empty once the process has gone."""
    found = {}
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found[int(task.name)] = (task / "comm").read_text(errors="replace").rstrip("\n")
    return found


class Idleness:
    """Tells when a thread has long been asleep, while its process has done next to nothing."""

    def __init__(self, pid: int, tid: int, seconds: float) -> None:
        self._pid, self._tid, self._seconds = pid, tid, seconds
        self._since: tuple[float, float] | None = None

    def poll(self) -> bool:
        now = time.monotonic()
        try:
            state = _stat(f"/proc/{self._pid}/task/{self._tid}/stat")[0]
        except OSError:
            return True  # The thread has ended.
        with contextlib.suppress(OSError):
            used = sum(map(int, _stat(f"/proc/{self._pid}/stat")[11:13])) / os.sysconf("SC_CLK_TCK")
            if state == b"S" and self._since and used - self._since[1] < self._seconds / 10:
                return now - self._since[0] >= self._seconds
            self._since = now, used
        return False


def _stat(path: str) -> list[bytes]:
    return Path(path).read_bytes().rpartition(b")")[2].split()


def is_ending(pid: int, patience: float = 0.5) -> bool:
    """Whether it has died, or does in a moment: gdb can fail on a process before it has gone."""
    deadline = time.monotonic() + patience
    while os.path.exists(f"/proc/{pid}/exe"):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
