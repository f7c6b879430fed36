"""The collectives that this rank has called from Python, in a mapped file that outlives it."""

import contextlib
import ctypes
import functools
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from ..plumbing import is_users
from ..runtime import map_file
from .core import Recorder
from .places import callers, place_of

KEPT, MOST_SITES = 512, 4096
_MOST_CALLERS = 3

# A group's methods, by the names that torch.distributed gives them.
_OPERATIONS = {
    "all_reduce": "allreduce allreduce_coalesced",
    "all_gather": "allgather _allgather_base allgather_coalesced allgather_into_tensor_coalesced",
    "reduce_scatter": "reduce_scatter _reduce_scatter_base reduce_scatter_tensor_coalesced",
    "all_to_all": "alltoall alltoall_base",
    "recv": "recv recv_anysource",
    "barrier": "barrier monitored_barrier",
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "send")},
}


class Call(ctypes.Structure):
    # A "site" entry in the journal describes each site. `number` counts the calls in its group.
    _fields_ = (("site", ctypes.c_int64), ("number", ctypes.c_int64), ("size", ctypes.c_int64))


class History(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_int64),
        ("calls", Call * KEPT),
        ("uses", ctypes.c_int64 * MOST_SITES),
    )


def history_name(pid: int) -> str:
    return f"{pid}.collectives"


def start(recorder: Recorder) -> None:
    keeper = _Keeper(recorder)
    recorder.after_fork.append(keeper.reset)
    recorder.imports.after_import("torch.distributed.distributed_c10d", keeper.follow)


class _Keeper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._is_users = functools.cache(is_users)
        self.reset()

    def reset(self) -> None:
        self._history: History | None = None
        self._sites: dict[object, int] = {}
        self._numbers: dict[str, int] = {}

    def follow(self, c10d: ModuleType) -> None:
        """torch.compile knows the module's functions by identity, so those are left alone."""
        self._c10d = c10d
        for operation, methods in _OPERATIONS.items():
            for name in filter(vars(c10d.ProcessGroup).__contains__, methods.split()):
                original = getattr(c10d.ProcessGroup, name)
                setattr(c10d.ProcessGroup, name, self._noting(operation, original))

    def _noting(self, operation: str, original: Any) -> Any:
        @functools.wraps(original)
        def call(group: Any, *arguments: Any, **options: Any) -> Any:
            with contextlib.suppress(Exception):
                self._note(operation, group, arguments[0] if arguments else None, sys._getframe(1))
            return original(group, *arguments, **options)

        return call

    def _note(self, operation: str, group: Any, first: Any, frame: FrameType) -> None:
        history = self._history = self._history or self._mapped()
        while type(first) is list and first:
            first = first[0]
        name, dtype = group.group_name, getattr(first, "dtype", None)
        users = (each for each in callers(frame) if self._is_users(each.f_code.co_filename))
        stack = [place_of(each) for each, _ in zip(users, range(_MOST_CALLERS), strict=False)]
        stack = stack or [place_of(frame.f_back or frame)]
        key = (operation, name, dtype, *stack)
        if key not in self._sites:
            self._sites[key] = len(self._sites)
            self._recorder.log(
                "site",
                site=self._sites[key],
                operation=operation,
                group=name,
                members=self._c10d.get_process_group_ranks(group),
                dtype=str(dtype or "").removeprefix("torch."),
                stack=stack,
            )
        # A message between two ranks has no place in the order that all must keep.
        is_for_all = operation not in ("send", "recv")
        number = self._numbers[name] = self._numbers.get(name, 0) + is_for_all
        size = first.numel() if dtype else 0
        history.calls[history.count % KEPT] = (self._sites[key], number * is_for_all, size)
        history.count += 1
        history.uses[self._sites[key] % MOST_SITES] += 1
        self._recorder.record.progress += 1

    def _mapped(self) -> History:
        path = os.path.join(self._recorder.folder, history_name(os.getpid()))
        with open(path, "w+b", buffering=0) as file:
            file.write(bytes(History()))
            return History.from_address(map_file(file.fileno(), ctypes.sizeof(History), None))
