"""Whether it is we who keep a process waiting. An agent asks before it lets a timeout fire."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchdbg.session.process import Process

# A step that has not ended by then may never, so it no longer counts as a stop.
_LONGEST_STEP = 10.0


class Holds:
    def __init__(self) -> None:
        # By the monotonic clock, which all processes share.
        self._last = 0.0
        self._last_of: dict[int, float] = {}

    def note(self, pid: int) -> None:
        """It has been held up until now."""
        self._last = self._last_of[pid] = time.monotonic()

    def forget(self, pid: int) -> None:
        self._last_of.pop(pid, None)

    def answer(self, asker: Process, among: Iterable[Process], since: float | None) -> bool:
        """Whether one of these is held now, or any process has been since that time."""
        if since is not None and self._last > since:
            return True
        return any(each.is_stopped if each is asker else self._has(each) for each in among)

    def _has(self, process: Process) -> bool:
        is_recent = time.monotonic() - self._last_of.get(process.pid, 0) < _LONGEST_STEP
        is_parked = bool(process.python_stops.parked)
        return process.is_stopped or is_parked or (process.is_stepping and is_recent)
