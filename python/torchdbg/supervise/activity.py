"""When the job last made progress, and when each of its threads last worked or woke."""

import contextlib
import time
from dataclasses import dataclass

import psutil

from torchdbg.process.records import Entry
from torchdbg.process.threads import thread_names
from torchdbg.process.waits import Effort, effort_of
from torchdbg.supervise.family import Family

# A thread that polls, or wants the GIL, uses less of a core than this.
_BUSY_SHARE, _LEAST_WORK = 0.05, 0.015
# More than any heartbeat writes.
_MUCH_WRITTEN = 1 << 16


@dataclass
class Seen:
    pid: int
    effort: Effort
    worked: float
    woke: float


class Activity:
    def __init__(self, family: Family, liaisons: list[Entry]) -> None:
        """What our own thread in torchrun does is not the job's doing."""
        self._family = family
        self._liaisons = liaisons
        self._progress: object = None
        self._written = 0
        self.sampled = self.progressed = self.wrote = time.monotonic()
        # By thread id.
        self.threads: dict[int, Seen] = {}

    def sample(self) -> None:
        now, living = time.monotonic(), self._family.living
        elapsed, self.sampled = now - self.sampled, now
        records = {pid: each.record for pid, each in living.items()}
        progress = {pid: (each.progress, each.sample) for pid, each in records.items()}
        if progress != self._progress:
            # A job that is moving costs us no more than this.
            self._progress, self.progressed, self.threads = progress, now, {}
            return
        before, self.threads, written = self.threads, {}, 0
        for process in self._tree():
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                is_ours = any(each["pid"] == process.pid for each in self._liaisons)
                written += 0 if is_ours else process.io_counters().write_chars
            for tid in thread_names(process.pid):
                if effort := effort_of(process.pid, tid):
                    seen = self.threads[tid] = before.get(tid) or Seen(
                        process.pid, effort, now, now
                    )
                    _update(seen, effort, elapsed, now)
        for each in self._liaisons:
            if each["tid"] in self.threads:
                self.threads[each["tid"]].worked = 0
        if abs(written - self._written) > _MUCH_WRITTEN:
            self._written, self.wrote = written, now

    def _tree(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._family.root).children(recursive=True)
        return []

    @property
    def quiet_for(self) -> float:
        """Since there was progress, or any Python's main thread worked."""
        if not self.threads:
            return 0
        mains = (self.threads.get(pid) for pid in self._family.living)
        return self.sampled - max((self.progressed, *(each.worked for each in mains if each)))


def _update(seen: Seen, effort: Effort, elapsed: float, now: float) -> None:
    has_napped = effort.naps != seen.effort.naps
    # On a crowded machine, a thread that works can get very little time.
    is_starved = effort.is_runnable and seen.effort.is_runnable and not has_napped
    if is_starved or effort.seconds - seen.effort.seconds > max(_BUSY_SHARE * elapsed, _LEAST_WORK):
        seen.worked = seen.woke = now
    elif has_napped:
        seen.woke = now
    seen.effort = effort
