"""One short run of a copy of the script's loader, with other settings, as fast as it will go."""

import contextlib
import itertools
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from . import usage
from .plan import Setting

# A round is one batch from each worker. They arrive together, so only whole rounds are timed.
_ROUNDS, _FEWEST_ROUNDS = 4, 2
# With slow batches, a trial settles for the fewest after this many times its seconds.
_OVERTIME = 5
_MOST_BATCHES = 100_000
_SHORT_STREAM = 1000


class _Mark(NamedTuple):
    batches: int
    wall: float
    # CPU seconds of this thread, of all the processes, and those that workers waited for a core.
    receiving: float
    cpu: float
    starved: float


class _Noting:
    """A sampler that keeps what it has given out. It stays in this process."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.given: list[Any] = []

    def __iter__(self) -> Iterator[Any]:
        for each in self._sampler:
            self.given.append(each)
            yield each


def length_of(loader: Any) -> int | None:
    """Its batches in an epoch. len(loader) would set off a stream's warnings."""
    try:
        if not loader._dataset_kind:
            return len(loader._index_sampler)
        return int(-(-len(loader.dataset) // (loader.batch_size or 1)))
    except Exception:  # noqa: BLE001 - the script's own __len__
        return None


def shut_down(iterator: Any) -> None:
    with contextlib.suppress(Exception):
        iterator._shutdown_workers()


class Trials:
    def __init__(self, module: ModuleType, loader: Any, seconds: float, timeout: float) -> None:
        self._module = module
        self._loader = loader
        self._seconds = seconds
        self._timeout = timeout
        # The batches of a short stream's epoch, once a trial has counted them.
        self._counted = 0
        # For any batch but a trial's first: how long, and that batch's indices.
        self.longest_wait: tuple[float, list[Any]] = (0.0, [])

    @contextlib.contextmanager
    def dataset_restored(self) -> Iterator[None]:
        """A dataset that opens its file on first use must not pass that on to forked workers."""
        datasets = [self._loader.dataset]
        saved: list[tuple[dict[str, Any], dict[str, Any]]] = []
        while datasets and len(saved) < 10_000:
            attributes = getattr(datasets.pop(), "__dict__", None)
            if isinstance(attributes, dict):
                saved.append((attributes, dict(attributes)))
                inner = attributes.get("datasets")
                datasets += [attributes.get("dataset"), *(inner if type(inner) is list else ())]
        try:
            yield
        finally:
            for attributes, before in saved:
                attributes.clear()
                attributes.update(before)

    @contextlib.contextmanager
    def _started(self, setting: Setting) -> Iterator[tuple[Any, list[Any]]]:
        """An iterator, and the indices of its batches."""
        module, (workers, prefetch) = self._module, setting
        copy, sampler = object.__new__(module.DataLoader), _Noting(self._loader._index_sampler)
        vars(copy).update(
            vars(self._loader),
            num_workers=workers,
            prefetch_factor=prefetch or None,
            # So they are still there at the epoch's end, for their memory to be read.
            persistent_workers=bool(workers),
            timeout=self._timeout if workers else 0,
        )
        vars(copy)["batch_sampler" if copy._auto_collation else "sampler"] = sampler
        with self.dataset_restored(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as that there are more workers than cores.
            iterator = copy._get_iterator()
            try:
                yield iterator, sampler.given
            finally:
                shut_down(iterator)

    def run(self, setting: Setting) -> dict[str, Any]:
        started = time.perf_counter()
        with self._started(setting) as (iterator, indices):
            pids = [each.pid for each in getattr(iterator, "_workers", ())]
            marks, waits, is_whole = self._drain(iterator, pids)
            if pids and not is_whole:
                _let_fill(iterator, _OVERTIME * self._seconds)
            memory = usage.memory(pids)
            closing = time.perf_counter()
        closing = time.perf_counter() - closing
        self._note_longest(waits, indices)
        if is_whole and len(pids) < 2 and self._loader._dataset_kind and len(waits) < _SHORT_STREAM:
            self._counted = len(waits) + 1
        # The first round comes with the workers' start, unless the epoch has little else.
        first, last = marks[0], marks[-1]
        since = first if is_whole else next(m for m in marks if m.batches >= max(len(pids), 1))
        count = max(last.batches - since.batches, 1)
        return {
            "first": first.wall - started,
            "closing": closing,
            "per_batch": (last.wall - since.wall) / count,
            "receiving": (last.receiving - since.receiving) / count,
            "cpu": max(last.cpu - since.cpu, 0) / count,
            "starved": (last.starved - since.starved) / count / max(len(pids), 1),
            "batches": last.batches,
            "is_whole": is_whole,
            "memory": memory,
            "typical": 0.0 if pids or not waits else sorted(waits)[(len(waits) - 1) // 2],
        }

    def _drain(self, iterator: Any, pids: list[int]) -> tuple[list[_Mark], list[float], bool]:
        """Marks at the first batch, the first round and the end; the waits; whether it ran out."""

        def mark(batches: int, wall: float) -> _Mark:
            cpu, starved = usage.effort(pids)
            return _Mark(batches, wall, time.thread_time(), cpu + time.process_time(), starved)

        width, length = max(len(pids), 1), length_of(self._loader)
        marks: list[_Mark] = []
        times: list[float] = []
        is_whole = True
        for count, _ in enumerate(_batches(iterator), 1):
            times.append(time.perf_counter())
            if count in (1, width):
                marks.append(mark(count, times[-1]))
            elif count % width == 0 and self._suffices(times, width, length):
                is_whole = False
                break
        if not times:
            raise ValueError("the loader gave no batch. Can its data be read only once?")
        marks.append(mark(len(times), times[-1]))
        return marks, [after - before for before, after in itertools.pairwise(times)], is_whole

    def _suffices(self, times: list[float], width: int, length: int | None) -> bool:
        rounds, seconds = len(times) // width - 1, times[-1] - times[width - 1]
        if width == 2 and len(times) <= 2 * self._counted:
            return False  # Its end shows whether the two share the records.
        if length and len(times) <= length <= 2 * len(times):
            return False  # A short epoch is best seen whole.
        if seconds >= _OVERTIME * self._seconds:
            return rounds >= _FEWEST_ROUNDS
        return rounds >= _ROUNDS and (seconds >= self._seconds or len(times) >= _MOST_BATCHES)

    def _note_longest(self, waits: list[float], indices: list[Any]) -> None:
        seconds = max(waits, default=0)
        if seconds > self.longest_wait[0] and (at := waits.index(seconds) + 1) < len(indices):
            is_batch = self._loader._auto_collation
            self.longest_wait = seconds, list(indices[at]) if is_batch else [indices[at]]

    def workers_give_the_same(self) -> bool:
        """Two workers take turns. Data that never varies shows nothing."""
        with self._started((2, 1)) as (iterator, _):
            a, b, c, d = itertools.islice(_batches(iterator), 4)
        return _are_equal(a, b) and _are_equal(c, d) and not _are_equal(a, c)


def _batches(iterator: Any) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        while True:
            yield next(iterator)


def _let_fill(iterator: Any, seconds: float) -> None:
    """A loader that keeps up has all its prefetched batches in memory."""
    deadline = time.perf_counter() + seconds
    while iterator._data_queue.qsize() < iterator._tasks_outstanding:
        if time.perf_counter() > deadline:
            break
        time.sleep(0.005)


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping):
        return list(one) == list(other) and _are_equal(list(one.values()), list(other.values()))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_are_equal, one, other))
    if isinstance(one, sys.modules["torch"].Tensor) or hasattr(one, "__array_interface__"):
        if one.shape != other.shape:
            return False
        return bool(((one == other) | ((one != one) & (other != other))).all())
    return bool(one == other)
