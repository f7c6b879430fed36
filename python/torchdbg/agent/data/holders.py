"""When descriptors or shared memory run short: which of the script's variables keep them."""

import collections
import contextlib
import errno
import io
import os
import re
import resource
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from ..texts import message_of
from .outlines import SUBTENSOR, TENSOR, forms
from .reach import Way, reached

DESCRIPTORS, MEMORY = "descriptors", "shared memory"
_OF_DESCRIPTORS = re.compile("Too many open files|received 0 items of ancdata")
_OF_MEMORY = re.compile(
    r"</torch_|unable to mmap \d+ bytes from file <file|workers are out of shared"
)
_NO_LACK = re.compile("No such file|Permission denied|Read-only")
_NEARLY = 0.9


def lacking(error: BaseException) -> str | None:
    """What this error shows to have run out."""
    text = message_of(error)
    if _OF_DESCRIPTORS.search(text):
        return DESCRIPTORS
    if _OF_MEMORY.search(text) and not _NO_LACK.search(text):
        return MEMORY
    # A batch that cannot be received breaks the connection in several ways.
    is_broken = isinstance(error, EOFError | ConnectionError)
    return DESCRIPTORS if is_broken and running_short() == DESCRIPTORS else None


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def _memory() -> tuple[int, int]:
    """The bytes in use, and in all."""
    with contextlib.suppress(OSError):
        disk = os.statvfs("/dev/shm")
        return (disk.f_blocks - disk.f_bfree) * disk.f_frsize, disk.f_blocks * disk.f_frsize
    return 0, 0


def running_short() -> str | None:
    # The lowest free number is given out, so a high one is in use only when most are.
    high = int(_NEARLY * _limit())
    if all(os.path.lexists(f"/proc/self/fd/{high - each}") for each in range(3)):
        return DESCRIPTORS
    used, size = _memory()
    return MEMORY if used > _NEARLY * size else None


def _descriptors() -> dict[str, int]:
    """By kind. Listing the folder would take one more."""
    kinds: collections.Counter[str] = collections.Counter()
    for number in range(min(_limit(), 1 << 20)):
        try:
            target = os.readlink(f"/proc/self/fd/{number}")
        except OSError as error:
            if error.errno != errno.ENOENT or number > kinds.total() + 1000:
                break
            continue
        kind = "file" if target.startswith("/") else target.partition(":")[0]
        kinds[MEMORY if target.startswith("/dev/shm/") else kind] += 1
    return dict(kinds.most_common())


def _held(value: Any) -> str:
    kind = type(value)
    if forms[kind] in (TENSOR, SUBTENSOR):
        is_shared = value.device.type == "cpu" and value.is_shared()
        return "tensor" if is_shared else "graph" if value.grad_fn is not None else ""
    if issubclass(kind, sys.modules["torch.utils.data.dataloader"]._MultiProcessingDataLoaderIter):
        return "iterator" * (not vars(value).get("_shutdown", True))
    if kind in (io.FileIO, io.BufferedReader, io.BufferedWriter, io.TextIOWrapper):
        return "file" * (not value.closed)
    return "file" * (kind.__name__ == "mmap" and not value.closed)


def census(frames: Iterable[FrameType]) -> dict[str, Any]:
    roots = [
        (Way(name, frame.f_code.co_filename), value)
        for frame in frames
        for scope in (frame.f_locals, frame.f_globals)
        for name, value in list(scope.items())
        if not name.startswith("__")
    ]
    held: dict[tuple[Way, str], dict[int, int]] = collections.defaultdict(dict)
    for way, value in reached(roots, lambda each: bool(_held(each)), 200_000, 1_000_000):
        kind = _held(value)
        storage = value.untyped_storage() if kind == "tensor" else None
        identity = id(value) if storage is None else storage.data_ptr()
        held[way, kind][identity] = 0 if storage is None else storage.nbytes()
    holders = [
        {**way._asdict(), "kind": kind, "count": len(each), "bytes": sum(each.values())}
        for (way, kind), each in sorted(held.items(), key=lambda item: -len(item[1]))[:8]
    ]
    return {"holders": holders, "limit": _limit(), "open": _descriptors(), "memory": _memory()}
