"""Which worker or rank a process is, and what it is loading, told from its frames' variables."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from torchdbg.agent.recorder.record import BATCH, COLLATING, NOBODY, SAMPLE, Record
from torchdbg.errors import TorchdbgError
from torchdbg.process.core_file import Dumped
from torchdbg.process.records import read_record
from torchdbg.values.cpython import Interpreter, PyFrame
from torchdbg.values.cpython.describe import as_text
from torchdbg.values.model import Tensor, Text

_FETCH = "/torch/utils/data/_utils/fetch.py"


def recorded_role(pid: int, environment: Mapping[str, str]) -> Record | None:
    """A process that torchdbg started has written it down."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        folder = Path(json.loads(environment["TORCHDBG_RECORDING"])["folder"])
        return None if isinstance(pid, Dumped) else read_record(folder, pid)
    return None


def inferred_role(
    python: Interpreter | None,
    threads: Sequence[Sequence[PyFrame]],
    environment: Mapping[str, str],
    parents_rank: int = NOBODY,
) -> Record:
    """The record that the process would have. Each thread's frames are newest first."""
    record = Record(worker=NOBODY, rank=parents_rank)
    given = environment.get("RANK", "")
    if given.isdecimal() and "WORLD_SIZE" in environment:
        record.rank = int(given)
    for frames in threads if python else ():
        assert python is not None
        with contextlib.suppress(TorchdbgError):
            _note_place(record, python, frames)
            if not record.phase:
                _note_sample(record, python, frames)
    # A rank's children inherit its variables, and after a fork its frames too.
    record.is_rank = record.rank not in (NOBODY, parents_rank)
    return record


def _text(python: Interpreter, frame: PyFrame, name: str) -> str:
    address = python.scope(frame).locals.get(name)
    value = python.describe(address) if address else Text("")
    if isinstance(value, Tensor) and value.shape == () and value.dtype.startswith(("int", "uint")):
        # A sampler may give NumPy's integers.
        with contextlib.suppress(TorchdbgError):
            return as_text(python.evaluate(frame, f"{name}.item()"))
    return as_text(value)


def _note_place(record: Record, python: Interpreter, frames: Sequence[PyFrame]) -> None:
    caller = ""
    for frame in reversed(frames):
        field = name = ""
        if _is(frame, "/torch/utils/data/_utils/worker.py", "_worker_loop"):
            field, name = "worker", "worker_id"
        elif record.rank == NOBODY and _is(frame, "/torch/multiprocessing/spawn.py", "_wrap"):
            field, name = "rank", "i"
        elif record.rank == NOBODY and caller.endswith("/multiprocessing/process.py"):
            field = name = "rank"  # As in Process(target=train, args=[rank]).
        if name and (text := _text(python, frame, name)).isdecimal():
            setattr(record, field, int(text))
        caller = frame.file


def _is(frame: PyFrame, file: str, function: str) -> bool:
    return frame.function == function and frame.file.endswith(file)


def _note_sample(record: Record, python: Interpreter, frames: Sequence[PyFrame]) -> None:
    # What lies beyond that frame was its parent's work.
    own = list(itertools.takewhile(lambda each: not each.function.endswith("_bootstrap"), frames))
    frame = next((e for e in own if e.file.endswith(_FETCH) and e.function.endswith("fetch")), None)
    if frame is None:
        return
    names = python.scope(frame).locals
    indices = _text(python, frame, "possibly_batched_index")
    if "Iterable" in python.heap.classes.of(names.get("self", 0)).name:
        return  # Nothing counts a stream's items.
    if names.get("data"):
        _set(record, COLLATING, indices)
    elif as_text(python.evaluate(frame, "self.auto_collation")) == "False":
        _set(record, SAMPLE, indices)
    else:
        # Before Python 3.12 the comprehension has a frame of its own.
        inner = filter(_loops_over_indices, own[own.index(frame) :: -1])
        index = next(filter(None, (_text(python, each, "idx") for each in inner)), None)
        _set(record, SAMPLE if index else BATCH, index or indices)


def _loops_over_indices(frame: PyFrame) -> bool:
    return frame.file.endswith((_FETCH, "/torch/utils/data/dataset.py"))


def _set(record: Record, phase: int, key: str) -> None:
    record.phase = phase
    if phase == SAMPLE and key.isdecimal() and len(key) < 19:
        record.sample = int(key)
    else:
        record.key = key.encode(errors="replace")[: Record.key.size - 1]
