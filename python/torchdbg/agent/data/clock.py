"""What a sample itself cost, without the time that a busy machine or the collector took."""

import _thread
import contextlib
import gc
import resource
import sys
import time

# After a shorter sample it is not worth asking the kernel.
_LONG = 0.01


class Collections:
    """One full collection takes longer than many a batch."""

    def __init__(self) -> None:
        self.seconds = self._started = 0.0
        gc.callbacks.append(self._on_phase)

    def _on_phase(self, phase: str, _facts: object) -> None:
        if phase == "start":
            self._started = time.thread_time()
        else:
            self.seconds += time.thread_time() - self._started

    def close(self) -> None:
        gc.callbacks.remove(self._on_phase)


def _queued() -> float:
    """How long Python's threads have waited for a core. One that waits so may hold the GIL."""
    known = getattr(sys.modules.get("threading"), "_active", {})
    total = 0
    for tid in {_thread.get_native_id(), *(each.native_id for each in list(known.values()))}:
        path = f"/proc/self/task/{tid}/schedstat"
        with contextlib.suppress(OSError, IndexError, ValueError), open(path, "rb", 0) as file:
            total += int(file.read(100).split()[1])
    return total / 1e9


class Clock:
    def __init__(self, collections: Collections) -> None:
        self._collections = collections
        self._read_at = 0.0
        self._queued = 0.0
        self._blocks = 0

    def _ask_kernel(self) -> None:
        self._queued = _queued()
        self._blocks = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        self._read_at = time.perf_counter()

    def start(self) -> None:
        if time.perf_counter() - self._read_at > 5 * _LONG:
            self._ask_kernel()
        self._modules, self._collected = len(sys.modules), self._collections.seconds
        self._computed, self._started = time.thread_time(), time.perf_counter()

    def stop(self) -> float:
        wall = time.perf_counter() - self._started
        if wall < _LONG:
            return wall
        cost = self.computing = time.thread_time() - self._computed
        queued, blocks = self._queued, self._blocks
        self._ask_kernel()
        # Only a thread that has blocked can have waited for something of the sample's.
        if self._blocks > blocks:
            cost = max(cost, wall - max(self._queued - queued, 0))
        return max(cost - (self._collections.seconds - self._collected), 0)

    @property
    def has_imported(self) -> bool:
        return len(sys.modules) != self._modules
