"""Telling that a thread waits for something that may never come."""

import contextlib
import time

import psutil

from torchdbg.process.waits import Kind, effort_of, wait_of

_SECONDS, _BUSY_SHARE = 1.0, 0.1


class Idleness:
    """It has been asleep for a while, and its process has done next to nothing.

    One long time.sleep() does not count, since it ends by itself. A loop that polls does.
    """

    # How often to poll.
    INTERVAL = 0.2

    def __init__(self, pid: int, tid: int) -> None:
        self._pid, self._tid = pid, tid
        self._since: tuple[float, float] | None = None
        self._naps = 0

    def poll(self) -> bool:
        now, effort = time.monotonic(), effort_of(self._pid, self._tid)
        if effort is None:
            return True  # The thread has ended.
        kind = Kind.RUNNING if effort.is_runnable else wait_of(self._pid, self._tid, None).kind
        is_one_sleep, self._naps = kind is Kind.SLEEP and effort.naps == self._naps, effort.naps
        waits = not is_one_sleep and kind not in (Kind.RUNNING, Kind.STOPPED, Kind.DISK)
        with contextlib.suppress(psutil.Error):
            used = sum(psutil.Process(self._pid).cpu_times()[:2])
            if waits and self._since and used - self._since[1] < _SECONDS * _BUSY_SHARE:
                return now - self._since[0] >= _SECONDS
            self._since = now, used
        return False
