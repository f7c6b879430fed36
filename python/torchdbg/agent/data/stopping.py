"""The part that `attach --sample` starts: a stop in that sample, in the process that loads it."""

import functools
import sys
from types import FrameType, ModuleType
from typing import Any

from ..plumbing import AGENT_FOLDER
from ..recorder.core import Recorder
from .stand_ins import observed_fetch

# They only hand the index on.
_RELAYS = ("Subset", "ConcatDataset", "StackDataset", "ChainDataset")


def start(recorder: Recorder) -> None:
    def follow(kind: Any) -> None:
        original = kind.fetch

        @functools.wraps(original)
        def fetch(self: Any, possibly_batched_index: Any) -> Any:
            waiter = vars(self).setdefault("_torchdbg_waiter", _Waiter(recorder))
            return observed_fetch(waiter, original, self, possibly_batched_index)

        kind.fetch = fetch

    def follow_both(fetchers: ModuleType) -> None:
        follow(fetchers._MapDatasetFetcher)
        follow(fetchers._IterableDatasetFetcher)

    recorder.imports.after_import("torch.utils.data._utils.fetch", follow_both)


class _Waiter:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._wanted: int = recorder.options["sample"]
        self._position = -1

    def next_record(self, stream: Any) -> Any:
        self._position += 1
        return self.load(self._position, next, stream)

    def _is_wanted(self, index: Any) -> bool:
        is_number = hasattr(index, "__index__") and not getattr(index, "ndim", 0)
        return is_number and int(index) == self._wanted

    def load(self, index: Any, load: Any, *arguments: Any, many: bool = False) -> Any:
        is_batch = many or type(index) is list
        if not any(map(self._is_wanted, index if is_batch else [index])):
            return load(*arguments)
        outer = sys.getprofile()

        def on_event(frame: FrameType, event: str, _value: object) -> None:
            if event == "call" and not _only_relays(frame):
                sys.setprofile(outer)
                self._recorder.log("sample")
                detail = f"The dataset loads {self._wanted} with its whole batch." * is_batch
                self._recorder.stop_in("sample", frame, detail=detail)

        # Stepping and breakpoints have the trace function.
        sys.setprofile(on_event)
        try:
            return load(*arguments)
        finally:
            if sys.getprofile() is on_event:
                sys.setprofile(outer)


def _only_relays(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_filename.startswith(AGENT_FOLDER):
        return True
    if not code.co_filename.endswith("/torch/utils/data/dataset.py"):
        # A ConcatDataset asks for lengths on the way.
        return code.co_name == "__len__"
    kinds = type(frame.f_locals.get("self")).__mro__
    return code.co_name.startswith("<") or any(each.__name__ in _RELAYS for each in kinds)
