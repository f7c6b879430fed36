"""Following memory as it grows, since a process that is killed for it cannot be asked."""

import contextlib
import itertools
import threading
import time
from dataclasses import dataclass, field

from torchdbg.agent.plumbing import is_users
from torchdbg.diagnose.evidence import Holder, Member
from torchdbg.diagnose.kills import amount, behind
from torchdbg.diagnose.places import own_part
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.stack.frames import Stack
from torchdbg.stack.merge import merge
from torchdbg.stack.reader import Reader
from torchdbg.supervise.census import Census, Count, weigh
from torchdbg.supervise.job import Job
from torchdbg.values.cpython.frames import PyFrame
from torchdbg.values.cpython.heap import Heap
from torchdbg.values.tensors import TensorReader

_WARNING_SHARE = 0.8
# A process is looked into each time it has grown by this much, and by this share of its growth.
_STEP, _STEP_SHARE = 16 << 20, 0.125
# Looking may take this share of one core, after a first second.
_TIME_SHARE = 0.03
_MOST_STACKS = 32


@dataclass
class _Past:
    size: int
    # Of each variable when it was first seen: its length, or a tensor's bytes.
    first: dict[str, int] = field(default_factory=dict)
    files: dict[str, None] = field(default_factory=dict)


class MemoryWatch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pasts: dict[int, _Past] = {}
        self._warned: set[str] = set()
        self._next_look = 0.0
        self._next_warning = 0.0
        self._probing: threading.Thread | None = None

    def tick(self) -> None:
        living = self._job.family.living
        self._pasts = {pid: past for pid, past in self._pasts.items() if pid in living}
        due = [each for each in living.values() if self._excess(each) >= 0]
        started = time.monotonic()
        if due and started >= self._next_look:
            member = max(due, key=self._excess)
            self._pasts[member.pid].size = member.growth.sizes[-1][1]
            try:
                with contextlib.closing(Reader(member.pid, self._job.interpreter)) as reader:
                    self._look_into(member, reader)
            except Cancelled:
                raise
            except TorchdbgError:
                pass  # It has ended, or changed under our eyes.
            spent = (time.monotonic() - started) / _TIME_SHARE
            self._next_look = max(self._next_look, started - 1 / _TIME_SHARE) + spent
        if started >= self._next_warning:
            self._next_warning = started + 0.5
            self._warn()

    def _excess(self, member: Member) -> float:
        if not (sizes := member.growth.sizes):
            return -1
        past = self._pasts.setdefault(member.pid, _Past(sizes[0][1]))
        return sizes[-1][1] - past.size - max(_STEP, _STEP_SHARE * (past.size - sizes[0][1]))

    def _look_into(self, member: Member, reader: Reader) -> None:
        growth, past = member.growth, self._pasts[member.pid]
        python = reader.python()
        # The list has the newest thread first, and the main one last.
        threads = [python.frames(ident) for ident in reversed(python.states().values())]
        frames: list[PyFrame] = [frame for each in threads for frame in each]
        if not frames or _is_starting(threads[0]):
            del growth.sizes[:-1]
            return
        stack = merge([], threads[0], [])
        growth.stacks[:] = [*growth.stacks[1 - _MOST_STACKS :], own_part(Stack(stack.frames))]
        census = Census(python, frames)
        past.files = census.files | past.files
        python.heap.tensors = lambda: self._tensors(reader)
        found = (_holder(python.heap, *each, past) for each in census.counts.items())
        grown = past.size - growth.sizes[0][1]
        holders = [e for e in found if e and (e.size is None or e.size > grown / 10 or e.has_graph)]
        holders.sort(key=lambda each: (each.size or 0, each.items), reverse=True)
        growth.holders = holders or growth.holders

    def _tensors(self, reader: Reader) -> TensorReader:
        """The first time on an install this takes seconds, which the process may not have."""
        if self._probing is None:
            self._probing = threading.Thread(target=_probe, args=[reader], daemon=True)
            self._probing.start()
            self._probing.join(0.1)
        if self._probing.is_alive():
            raise TorchdbgError("tensors cannot be read yet")
        return reader.tensors

    def _warn(self) -> None:
        for use in self._job.family.limits.uses():
            if use.used <= _WARNING_SHARE * use.limit or use.scope in self._warned:
                continue
            self._warned.add(use.scope)
            text = f"{use.used / use.limit:.0%} of the {use.scope}'s {amount(use.limit)} is in use"
            sized = [each for each in self._job.family.living.values() if each.growth.sizes]
            if largest := max(sized, key=lambda each: each.growth.sizes[-1][1], default=None):
                who, size = self._job.evidence.name_of(largest.pid), largest.growth.sizes[-1][1]
                text += f". The job's largest is {who}, with {amount(size)}"
                text += behind(largest.growth)[0] * bool(largest.growth.holders)
            self._job.tell(f"warning: {text}")
            self._job.evidence.notes.append(f"at one time {text}")


def _probe(reader: Reader) -> None:
    with contextlib.suppress(TorchdbgError):
        _ = reader.tensors


def _is_starting(frames: list[PyFrame]) -> bool:
    """A library's import is no leak. A forked worker can have the script's import below it."""
    newest = itertools.takewhile(lambda frame: not is_users(frame.file), frames)
    return any(each.file.startswith("<frozen importlib") for each in newest)


def _holder(heap: Heap, name: str, count: Count, past: _Past) -> Holder | None:
    length = count.length
    first = None if length is None else past.first.setdefault(name, length)
    if length is not None and length <= (first or 0):
        return None
    try:
        size, has_graph = weigh(heap, count.address)
    except TorchdbgError:
        size, has_graph = 0, False
    files = tuple(past.files)
    if length is None:
        # One that is added to in place stays as small as it was, while its graph grows.
        grown = size - past.first.setdefault(name, size) if size else 0
        return Holder(name, files, 0, grown, has_graph) if grown > 0 or has_graph else None
    items = length - (first or 0)
    part = size * items // length if size else None
    return Holder(name, files, items, part, has_graph, count.is_function_cache)
