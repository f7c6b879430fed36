"""The one event loop. All of a session's state is touched only from the thread that runs it."""

import contextlib
import os
import selectors
import signal
import threading
import time
from collections.abc import Callable
from typing import Protocol


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class Loop:
    """Callbacks may run the loop themselves, to wait for a reply."""

    def __init__(self) -> None:
        self._selector = selectors.EpollSelector()
        self._turn = 0
        self._closing = threading.Lock()
        self._wakeups, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._selector.register(self._wakeups, selectors.EVENT_READ, self._woken)

    def fileno(self) -> int:
        """Readable when there is work, for a front end that has a loop of its own."""
        return self._selector.fileno()

    def watch(self, source: _HasDescriptor, callback: Callable[[], None]) -> None:
        self._selector.register(source, selectors.EVENT_READ, callback)

    def unwatch(self, source: _HasDescriptor) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(source)

    def wake_on_signals(self) -> None:
        """Have a signal end a wait, whichever thread it is delivered to."""
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def wake(self) -> None:
        """End a wait. This alone may be called from another thread."""
        with self._closing, contextlib.suppress(BlockingIOError):
            if self._selector.get_map() is not None:
                os.write(self._wake, b".")

    def _woken(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeups, 4096)

    def run_once(self, timeout: float | None = None) -> bool:
        """Deal with one source that is ready. Return whether there was one."""
        # One only: what a callback does may leave the others with nothing to read.
        ready = self._selector.select(timeout)
        if ready:
            self._turn += 1
            ready[self._turn % len(ready)][0].data()
        return bool(ready)

    def run_until(self, done: Callable[[], object], timeout: float | None = None) -> bool:
        deadline = None if timeout is None else time.monotonic() + timeout
        while not done():
            if deadline is not None and time.monotonic() >= deadline:
                return False
            self.run_once(None if deadline is None else deadline - time.monotonic())
        return True

    def close(self) -> None:
        with self._closing:
            self._selector.close()
        os.close(self._wake)
        os.close(self._wakeups)
