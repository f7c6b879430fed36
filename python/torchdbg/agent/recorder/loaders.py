"""Which DataLoader worker this process is, and which sample it is loading."""

import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..exceptions import entries
from ..texts import text_of
from .core import Recorder
from .record import BATCH, COLLATING, IDLE, SAMPLE, Record

_LONGEST_KEY = Record.key.size - 1


def start(recorder: Recorder) -> None:
    after_import = recorder.imports.after_import
    after_import("torch.utils.data._utils.signal_handling", functools.partial(_workers, recorder))
    after_import("torch.utils.data._utils.fetch", functools.partial(_samples, recorder.record))


def _workers(recorder: Recorder, signal_handling: ModuleType) -> None:
    """A worker's first act is to set its handlers, which take the place of ours."""
    set_handlers = signal_handling._set_worker_signal_handlers

    def become_worker() -> None:
        set_handlers()
        recorder.take_role(worker=sys._getframe(1).f_locals.get("worker_id", 0))

    vars(signal_handling)["_set_worker_signal_handlers"] = become_worker


def _key(index: object) -> bytes:
    text = text_of(index).encode(errors="replace")
    return text if len(text) <= _LONGEST_KEY else text[: _LONGEST_KEY - 3] + b"..."


def _samples(record: Record, fetchers: ModuleType) -> None:
    def mark(index: object) -> None:
        # NumPy's integers count, and a tensor of indices does not.
        is_number = type(index) is int or (
            hasattr(index, "__index__") and not getattr(index, "ndim", 0)
        )
        number = int(index) if is_number else 0  # type: ignore[call-overload]
        record.sample, record.phase = number, SAMPLE
        record.key = b"" if is_number and record.sample == number else _key(index)

    class Indices(list[object]):
        """The fetcher loads each sample as it takes the index, so nothing wraps the dataset."""

        def __iter__(self) -> Iterator[object]:
            for index in list.__iter__(self):
                mark(index)
                yield index
            record.key, record.phase = _key(self[:32]), COLLATING

    class Positions(list[object]):
        fetcher: Any

        def __iter__(self) -> Iterator[object]:
            for each in list.__iter__(self):
                mark(_next_position(self.fetcher))
                yield each
            record.phase = COLLATING

    def followed(kind: Any, is_stream: bool) -> None:
        original = kind.fetch

        @functools.wraps(original)
        def fetch(self: Any, possibly_batched_index: Any) -> Any:
            indices = possibly_batched_index
            record.is_stream = is_stream
            if not self.auto_collation:
                mark(_next_position(self) if is_stream else indices)
            elif type(indices) is list and is_stream:
                indices = Positions(indices)
                indices.fetcher = self
            elif type(indices) is list and _loads_one_by_one(self.dataset):
                indices = Indices(indices)
            else:
                record.key, record.phase = _key(indices), BATCH
            try:
                return original(self, indices)
            except StopIteration:
                raise
            except BaseException as error:
                note_sample(error, record)
                raise
            finally:
                record.phase = IDLE
                record.progress += 1

        kind.fetch = fetch

    followed(fetchers._MapDatasetFetcher, is_stream=False)
    followed(fetchers._IterableDatasetFetcher, is_stream=True)


def _next_position(fetcher: Any) -> int:
    position: int = getattr(fetcher, "_torchdbg_position", 0)
    fetcher._torchdbg_position = position + 1
    return position


def _loads_one_by_one(dataset: Any) -> bool:
    """A dataset's own __getitems__ gets the very list that it would get without us."""
    takes_all = getattr(type(dataset), "__getitems__", None)
    if getattr(takes_all, "__qualname__", "") == "Subset.__getitems__":
        dataset = dataset.dataset
    return not (hasattr(type(dataset), "__getitems__") or hasattr(type(dataset), "__getattr__"))


# The last error that came out of a fetch: its id, what the loader was doing, and the index.
_failed: list[tuple[int, str, int | str | None]] = []


def note_sample(error: BaseException, record: Record) -> None:
    _failed[:] = [(id(error), record.doing, record.index)]


def sample_of(error: BaseException) -> tuple[str, int | str | None]:
    """What the loader was doing when this error ended its fetch, and the sample's index."""
    # An id is used again, so the error must also have come this way.
    has_passed = any(each.tb_frame.f_globals is globals() for each in entries(error.__traceback__))
    return next((each[1:] for each in _failed if has_passed and each[0] == id(error)), ("", None))
