"""Loaders as the training loop sees them: their epochs, and the wait for each batch."""

import itertools
import os
import sys
import time
import weakref
import zlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..exceptions import scripts_own
from ..texts import FAULTS
from . import failures, holders
from .notebook import Notebook, Tag
from .passes import COMPARED_EPOCHS
from .roles import is_own, own_frames

Place = tuple[str, int]
_CHECK_EVERY = 16


def places_of_caller() -> list[Place]:
    return [(each.f_code.co_filename, each.f_lineno) for each in own_frames(sys._getframe(1))[:3]]


def _place(function: Any) -> Place | None:
    function = getattr(function, "func", function)
    if type(function) is not FunctionType:
        function = getattr(function, "__func__", None) or getattr(type(function), "__call__", None)  # noqa: B004
    code = getattr(function, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno)


class History:
    """Of one dataset object under one loader."""

    def __init__(self, number: int, dataset: Any) -> None:
        self.number = number
        self.epochs = 0
        # The last epoch that had batches, and how many.
        self.last_full: tuple[int, int] | None = None
        try:
            self.dataset: Callable[[], Any] | None = weakref.ref(dataset)
        except TypeError:
            self.dataset = None


class Loaders:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._histories: dict[tuple[str, int], History] = {}
        self._numbers = itertools.count()

    def begin(self, loader: Any, made_at: list[Place]) -> "Epoch":
        dataset, kind = loader.dataset, type(loader.dataset)
        name = str(zlib.crc32(ascii((made_at, kind.__name__, loader.num_workers)).encode()))
        history = self._histories.get((name, id(dataset)))
        if history is None or (history.dataset and history.dataset() is not dataset):
            if len(self._histories) > 1000:
                del self._histories[next(iter(self._histories))]
            history = self._histories[name, id(dataset)] = History(next(self._numbers), dataset)
        tag = Tag(name, os.getpid(), history.number, history.epochs)
        history.epochs += 1
        if self._notebook.claim(1, name, "loader"):
            self._notebook.log(
                "loader",
                tag,
                name=kind.__name__,
                made_at=made_at,
                workers=loader.num_workers,
                batch_size=loader.batch_size,
                iter=_place(getattr(kind, "__iter__", None)),
                len=_place(getattr(kind, "__len__", None)),
                init=_place(loader.worker_init_fn),
                collate=_place(loader.collate_fn),
            )
        return Epoch(self._notebook, tag, history)


class Epoch:
    def __init__(self, notebook: Notebook, tag: Tag, history: History) -> None:
        self.tag = tag
        self._notebook, self._history = notebook, history
        self._tally = notebook.tally(tag)
        self._tally.epochs += 1
        self._batches = 0
        self._has_ended = self._has_failed = False
        self._left = time.perf_counter()

    def started(self) -> None:
        self._tally.starting += time.perf_counter() - self._left

    def next(self, take: Callable[[Any], Any], iterator: Any) -> Any:
        asked = time.perf_counter()
        try:
            batch = take(iterator)
        except StopIteration:
            if not self._has_ended and hasattr(type(iterator._dataset), "__iter__"):
                with self._notebook.harmless():
                    self._on_end(iterator)
            self._has_ended = True
            raise
        except Exception as error:
            self._has_failed = True
            tell_lack(self._notebook, self.tag, error)
            raise
        tally, now = self._tally, time.perf_counter()
        if self._batches:
            tally.steps += 1
            tally.waiting += now - asked
            tally.working += asked - self._left
        else:
            tally.starting += now - asked
        self._batches += 1
        tally.batches += 1
        if not tally.batches % _CHECK_EVERY:
            with self._notebook.harmless():
                self._look_ahead()
        self._left = time.perf_counter()
        return batch

    def _look_ahead(self) -> None:
        """Running out can hang a loader, and then there is no error to wait for."""
        what = holders.running_short()
        if what and self._notebook.claim(1, "short", what, os.getpid()):
            census = holders.census(own_frames(sys._getframe()))
            self._notebook.log("lack", self.tag, what=what, worker=None, **census)

    def _on_end(self, iterator: Any) -> None:
        notebook, tag, history = self._notebook, self.tag, self._history
        if not iterator._dataset_kind or self._has_failed:
            return
        if self._batches:
            history.last_full = tag.epoch, self._batches
        elif history.last_full and notebook.claim(1, tag.loader, "empty"):
            notebook.log("empty", tag, last_full=history.last_full)
        if self._batches and tag.epoch < COMPARED_EPOCHS and notebook.claim(64, tag.loader, "len"):
            length = iterator._IterableDataset_len_called
            try:
                length = len(iterator._dataset) if length is None else length
            except FAULTS:
                return
            ranks = getattr(iterator, "_world_size", 1)
            notebook.log("length", tag, length=length, workers=iterator._num_workers, ranks=ranks)


def tell_lack(notebook: Notebook, tag: Tag, error: BaseException) -> None:
    with notebook.harmless():
        what = holders.lacking(error)
        if what and notebook.claim(1, "lack", what, os.getpid()):
            passed = (each.tb_frame for each in scripts_own(error.__traceback__))
            frames = [each for each in passed if is_own(each.f_code.co_filename)]
            callers = list(own_frames(sys._getframe()))
            facts = holders.census([*frames, *callers]) | failures.error_facts(error)
            asking = [{"file": e.f_code.co_filename, "line": e.f_lineno} for e in callers[:1]]
            notebook.log("lack", tag, what=what, worker=None, asking=asking, **facts)
