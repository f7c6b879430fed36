"""Finding, in a waiting process's memory, the locks and threads that each thread is tied to."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator

from torchdbg.agent.plumbing import is_users
from torchdbg.diagnose import lock_lines
from torchdbg.diagnose.findings import Location
from torchdbg.diagnose.scene import GIL, JOIN, MUTEX, Lock, Thread
from torchdbg.errors import TorchdbgError
from torchdbg.machine import MUTEX_OWNER_OFFSET, WORD_SIZE
from torchdbg.process.mappings import Mapping, mapping_at
from torchdbg.process.waits import Kind
from torchdbg.values.cpython import Interpreter, PyFrame
from torchdbg.values.cpython.heap import Ref

_PRIVATE = ("_thread.lock", "_thread.RLock")
_SHARED = "_multiprocessing.SemLock"
# Each of these has the pointer to its semaphore first. Python 3.13's lock has none.
_HANDLE = 2 * WORD_SIZE
# The GIL's condition comes just after its holder and its state.
_GIL_REACH = 12 * WORD_SIZE
_CONTENDED = 2
# In a SemLock, after the handle, the last thread and a count.
_MOST_HOLDERS = _HANDLE + 2 * WORD_SIZE + 4


class Ties:
    def __init__(self, python: Interpreter, mapped: list[Mapping], tids: dict[int, int]) -> None:
        """`tids` has each Python thread's id, by its ident."""
        self._python = python
        self._memory = python.heap.objects.memory
        self._mapped = mapped
        self._tids = tids

    def fill_in(self, thread: Thread, frames: list[PyFrame]) -> None:
        for position, frame in enumerate(frames):
            blocks = lock_lines.blocks_at(frame.file, frame.line)
            for each in lock_lines.held_at(frame.file, frame.line):
                for lock, _ in self._found(frames, position, *each):
                    thread.holds.append(dataclasses.replace(lock, is_block=each in blocks))
        with contextlib.suppress(TorchdbgError):
            if thread.wait.kind is Kind.CHILD and not thread.wait.is_timed:
                thread.after, thread.reason = thread.wait.subject, JOIN
            elif thread.wait.kind is Kind.FUTEX and thread.wait.subject:
                self._at_futex(thread, thread.wait.subject, frames)

    def _at_futex(self, thread: Thread, futex: int, frames: list[PyFrame]) -> None:
        if holder := self._gil_holder(futex):
            thread.after, thread.reason = holder, GIL
        elif thread.wait.is_timed:
            return
        elif joined := self._joined(frames):
            thread.after, thread.reason = joined, JOIN
        elif self._memory.unsigned(futex, 4) == _CONTENDED and thread.wait.is_private:
            if 0 < (owner := self._memory.signed(futex + MUTEX_OWNER_OFFSET, 4)) < 1 << 22:
                thread.after, thread.reason = owner, MUTEX
        elif frames:
            self._at_python_lock(thread, futex, frames)

    def _at_python_lock(self, thread: Thread, futex: int, frames: list[PyFrame]) -> None:
        """In `with a, b:` only the address tells which is wanted. Those before it are held."""
        # Entering a Condition or a multiprocessing lock takes a frame of its own.
        position = int(frames[0].function.endswith("__enter__") and len(frames) > 1)
        frame = frames[position]
        if frame.file.endswith("/threading.py") and frame.function.endswith("wait"):
            return  # It waits to be notified, on a lock of its own making.
        texts = lock_lines.wanted_at(frame.file, frame.line)
        found = [each for text in texts for each in self._found(frames, position, text, frame.line)]
        handles = [handle for _, handle in found]
        if futex in handles or len(found) == 1:
            at = handles.index(futex) if futex in handles else 0
            thread.holds += [lock for lock, _ in found[:at]]
            thread.wants = found[at][0]

    def _found(
        self, frames: list[PyFrame], position: int, text: str, line: int
    ) -> Iterator[tuple[Lock, int]]:
        """The lock that an expression gives, if it does, and the address of its semaphore."""
        frame, classes = frames[position], self._python.heap.classes
        with contextlib.suppress(TorchdbgError):
            value = self._python.find(frame, text)
            address = value.address if isinstance(value, Ref) else 0
            while address and classes.of(address).c_name not in (*_PRIVATE, _SHARED):
                own = classes.attributes(address)
                inner = own.get("_semlock") or own.get("_lock", 0)
                address = inner if inner != address else 0
            if address:
                handle = self._memory.word(address + _HANDLE)
                key: Hashable = address
                if classes.of(address).c_name == _SHARED:
                    if self._memory.signed(address + _MOST_HOLDERS, 4) != 1:
                        return  # A semaphore has no owner.
                    key = ("shared", getattr(mapping_at(self._mapped, handle), "inode", handle))
                # A library's lock is named by the user's line that led to it.
                user = next((each for each in frames[position:] if is_users(each.file)), frame)
                place = Location(user.file, line if user is frame else user.line)
                yield Lock(key, text, place, len(frames) - position), handle

    def _gil_holder(self, futex: int) -> int | None:
        states = self._python.states()
        for address in range((futex - _GIL_REACH) // WORD_SIZE * WORD_SIZE, futex, WORD_SIZE):
            with contextlib.suppress(TorchdbgError):
                interval, state, locked = self._memory.array(address - WORD_SIZE, 3)
                if state in states and locked & 0xFFFFFFFF == 1 and 0 < interval < 1 << 32:
                    return self._tids.get(states[state])
        return None

    def _joined(self, frames: list[PyFrame]) -> int | None:
        for frame in frames[:2]:
            if frame.file.endswith("/threading.py") and frame.function.endswith("join"):
                ident = self._python.heap.plain(self._python.find(frame, "self._ident"))
                return self._tids.get(ident) if isinstance(ident, int) else None
        return None
