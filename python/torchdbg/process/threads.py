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
    """Tells when a thread has long been asleep, while its process has done next to nothing.

    One long time.sleep() does not count, since it ends by itself.
    """

    # How often to poll, and how long the sleep must last.
    INTERVAL, _SECONDS = 0.2, 1.0

    def __init__(self, pid: int, tid: int) -> None:
        self._pid, self._tid = pid, tid
        self._since: tuple[float, float] | None = None
        self._switches = ""

    def poll(self) -> bool:
        now = time.monotonic()
        try:
            state = _stat(f"/proc/{self._pid}/task/{self._tid}/stat")[0]
        except OSError:
            return True  # The thread has ended.
        with contextlib.suppress(OSError):
            used = sum(map(int, _stat(f"/proc/{self._pid}/stat")[11:13])) / os.sysconf("SC_CLK_TCK")
            is_asleep = state == b"S" and not self._naps()
            if is_asleep and self._since and used - self._since[1] < self._SECONDS / 10:
                return now - self._since[0] >= self._SECONDS
            self._since = now, used
        return False

    def _naps(self) -> bool:
        """Whether it is in the same nanosleep as last time. A loop that polls is in another."""
        task = Path(f"/proc/{self._pid}/task/{self._tid}")
        with contextlib.suppress(OSError):
            switches = (task / "status").read_text(errors="replace").partition("voluntary_")[2]
            is_same, self._switches = switches == self._switches, switches
            return is_same and "nanosleep" in (task / "wchan").read_text()
        return False


def _stat(path: str) -> list[bytes]:
    return Path(path).read_bytes().rpartition(b")")[2].split()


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
