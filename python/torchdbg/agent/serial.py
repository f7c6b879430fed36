"""The part that --serial starts: every DataLoader loads in the process that iterates over it."""

import functools
import os
from types import ModuleType
from typing import Any

from .recorder.core import Recorder

_NO_WORKERS = {"num_workers": 0, "timeout": 0, "persistent_workers": False}
_NO_INIT = b"torchdbg: --serial starts no workers, so worker_init_fn is not called\n"


def start(recorder: Recorder) -> None:
    recorder.imports.after_import("torch.utils.data.dataloader", _without_workers)


def _without_workers(dataloader: ModuleType) -> None:
    original = dataloader.DataLoader.__iter__
    has_told = False

    @functools.wraps(original)
    def __iter__(loader: Any) -> Any:
        nonlocal has_told
        attributes = vars(loader)
        if loader.num_workers and loader.worker_init_fn and not has_told:
            has_told = True
            os.write(2, _NO_INIT)
        # The script goes on reading the settings that it gave.
        given = {name: attributes[name] for name in _NO_WORKERS}
        attributes.update(_NO_WORKERS)
        try:
            return original(loader)
        finally:
            attributes.update(given)

    dataloader.DataLoader.__iter__ = __iter__
