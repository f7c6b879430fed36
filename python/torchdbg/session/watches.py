"""Stopping when a tensor's elements change.

A few elements get the CPU's debug registers, which stop at the very instruction. More are left
to the watcher, which looks before and after each operator that is given their storage.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.debugger import Halt
from torchdbg.operators.calls import Activity
from torchdbg.operators.orders import WatchOrder
from torchdbg.operators.wire import Event
from torchdbg.session.breakpoints import Breakpoint, Elements
from torchdbg.session.events import Change
from torchdbg.values.memory import Memory, ReadError
from torchdbg.values.model import Tensor, Value

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_MOST_BYTES = 1 << 28
_FREEING = re.compile(r"StorageImpl::(~|release_resources)|^(c|__libc_)?free$|_dealloc$")
_NEAR_FRAMES = 6


def elements_of(expression: str, value: Value, pid: int) -> Elements:
    if not isinstance(value, Tensor):
        raise TorchdbgError(f"{expression} is not a dense tensor in main memory")
    if value.unreadable or not value.address:
        raise TorchdbgError(f"{expression} cannot be watched: {value.unreadable or 'it is empty'}")
    reaches = [(n - 1) * step for n, step in zip(value.shape, value.strides, strict=True)]
    first, last = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    span = range(
        value.address + first * value.itemsize, value.address + (last + 1) * value.itemsize
    )
    if max(len(span), value.numel * value.itemsize) > _MOST_BYTES:
        raise TorchdbgError(f"{expression} spans more than 256 MiB. Watch a slice of it.")
    return Elements(expression, value, span, pid)


def _words(span: range) -> range:
    return range(span.start - span.start % machine.WORD_SIZE, span.stop, machine.WORD_SIZE)


class Watches:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._watched: dict[int, Elements] = {}
        self._seen: dict[int, Any] = {}
        self._class_words: dict[int, int] = {}
        # gdb's watchpoints for each, and those of them that are watched by operator instead.
        self._registers: dict[int, list[int]] = {}
        self.by_operator: dict[int, WatchOrder] = {}
        self.changes: list[Change] = []

    def update_held(self, wanted: list[Breakpoint]) -> None:
        watched = {b.number: b.target for b in wanted if isinstance(b.target, Elements)}
        if watched == self._watched:
            return
        # Freeing a StorageImpl overwrites its first word, so one register tells us when to stop.
        guards = {
            n: [each.tensor.storage] * bool(each.tensor.storage) for n, each in watched.items()
        }
        free = machine.DEBUG_REGISTERS - len({word for each in guards.values() for word in each})
        words, by_operator = {}, {}
        for number, each in sorted(watched.items(), key=lambda pair: bool(pair[1].tensor.storage)):
            fits = len(_words(each.span)) <= free
            if free < 0 or not (fits or each.tensor.storage):
                raise TorchdbgError(
                    "the CPU has too few debug registers for that. Delete a watch, or watch less."
                )
            words[number] = [*guards[number], *(_words(each.span) if fits else ())]
            free -= len(_words(each.span)) * fits
            if not fits:
                by_operator[number] = WatchOrder(number, each.tensor.storage, each.span)
        self._install(watched, words)
        self.by_operator = by_operator

    def _install(self, watched: dict[int, Elements], words: dict[int, list[int]]) -> None:
        request = self._process.native.debugger.request
        request("delete", numbers=[each for made in self._registers.values() for each in made])
        self._registers = {}
        for number, each in watched.items():
            if number not in self._watched:
                self._seen[number] = self._read(each)
                self._class_words[number] = self._class_word(each)
            self._registers[number] = request("watch_words", addresses=words[number])
        self._seen = {number: self._seen[number] for number in watched}
        self._watched = watched

    def _class_word(self, elements: Elements) -> int:
        storage = elements.tensor.storage
        return Memory(self._process.read).word(storage) if storage else 0

    def _read(self, elements: Elements) -> Any:
        from torchdbg.values.arrays import to_numpy  # numpy is slow to import.

        return to_numpy(self._process.read, elements.tensor)

    def hits(self, halt: Halt, activity: Activity) -> list[int]:
        """Those whose elements have changed, as `changes` then tells."""
        self.changes = []
        hits, ended = [], []
        for number in self._watched:
            is_exact = not set(self._registers[number]).isdisjoint(halt.breakpoints)
            if not (is_exact or (Event.WATCH in activity.events and number in self.by_operator)):
                continue
            if not self._is_alive(number) or (is_exact and self._is_being_freed(halt)):
                ended.append(number)
            elif change := self._change(number, is_exact or Event.ENDING in activity.events):
                hits.append(number)
                self.changes.append(change)
        for number in ended:
            name = self._watched[number].expression
            unseen = ". A write since an operator last had it would have gone unseen."
            self._process.note(
                f"watch {number} has ended: the memory of {name} was freed or moved"
                + unseen * (number in self.by_operator)
            )
            self._process.breakpoints.remove(number)
        if ended:
            self._process.placement.update_held()
        return hits

    def _is_alive(self, number: int) -> bool:
        elements = self._watched[number]
        if not elements.tensor.storage:
            return True
        try:
            now = self._process.inspector.tensors.span_of(elements.tensor.storage)
            is_same = self._class_word(elements) == self._class_words[number]
        except ReadError:
            return False
        return is_same and now.start <= elements.span.start and elements.span.stop <= now.stop

    def _is_being_freed(self, halt: Halt) -> bool:
        """The allocator keeps its lists in freed memory, and the storage lets go only after."""
        unwinder = self._process.native.unwinder
        frames = unwinder.walk(halt.thread, _NEAR_FRAMES)[0]
        return any(_FREEING.search(unwinder.describe(each).function) for each in frames)

    def _change(self, number: int, is_caught: bool) -> Change | None:
        import numpy as np

        elements = self._watched[number]
        old, new = self._seen[number], self._read(elements)
        # By their bits, since NaN does not equal itself.
        bits = [np.frombuffer(each.tobytes(), f"V{each.itemsize}") for each in (old, new)]
        changed = np.flatnonzero(bits[0] != bits[1])
        if not len(changed):
            return None
        self._seen[number] = new
        index = tuple(map(int, np.unravel_index(changed[0], new.shape)))
        texts = str(old[index]), str(new[index])
        return Change(number, elements.expression, index, *texts, len(changed), is_caught)
