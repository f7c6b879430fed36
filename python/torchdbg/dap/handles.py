"""The numbers by which the editor names frames and values. They last as long as a stop."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeVar

from torchdbg.errors import UsageError
from torchdbg.session.process import Process
from torchdbg.stack.frames import Frame

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Place:
    """A frame, as the session names one."""

    process: Process
    tid: int
    index: int
    # None before the script's first line, and for a row that only points to a line.
    frame: Frame | None


class Handles:
    """No number is used twice, so a late request cannot get another value's answer."""

    def __init__(self) -> None:
        self._last = 0
        self._by_process: dict[int, dict[int, object]] = {}
        self._by_key: dict[int, dict[Hashable, int]] = {}

    def add(self, process: Process, thing: object) -> int:
        self._last += 1
        self._by_process.setdefault(process.pid, {})[self._last] = thing
        return self._last

    def add_once(self, process: Process, thing: object, key: Hashable) -> int:
        known = self._by_key.setdefault(process.pid, {})
        if key not in known:
            known[key] = self.add(process, thing)
        return known[key]

    def get(self, number: int, kind: type[_T]) -> _T:
        for things in self._by_process.values():
            if isinstance(thing := things.get(number), kind):
                return thing
        raise UsageError(f"{number} names nothing in the present stop")

    def forget(self, pid: int) -> None:
        self._by_process.pop(pid, None)
        self._by_key.pop(pid, None)
