"""What the other threads were doing at a fork. The child has their locks, and not the threads."""

import _thread
import contextlib
import opcode
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from ..texts import FAULTS
from .core import Recorder
from .places import callers, stack_from

_WITH = {opcode.opmap.get(name) for name in ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL")}
_MOST_THREADS, _DEEPEST_NAME = 64, 3


def start(recorder: Recorder) -> None:
    scenes: dict[int, dict[str, object]] = {}

    def before() -> None:
        with contextlib.suppress(*FAULTS):
            scenes[_thread.get_ident()] = _scene()

    def in_parent() -> None:
        scenes.pop(_thread.get_ident(), None)

    def in_child() -> None:
        if scene := scenes.pop(_thread.get_ident(), None):
            recorder.log("fork", openmp=recorder.openmp_start, **scene)

    os.register_at_fork(before=before, after_in_parent=in_parent)
    recorder.after_fork.append(in_child)


def _scene() -> dict[str, object]:
    known = getattr(sys.modules.get("threading"), "_active", {})
    frames = sys._current_frames()
    stack = stack_from(frames.pop(_thread.get_ident()))
    threads = [
        {
            "name": getattr(known.get(ident), "name", str(ident)),
            "tid": getattr(known.get(ident), "native_id", None),
            "stack": stack_from(frame),
            "locks": [
                (depth, name, id(lock))
                for depth, each in enumerate(callers(frame))
                for name, lock in _locks_in(each)
            ],
        }
        for ident, frame in list(frames.items())[:_MOST_THREADS]
    ]
    return {
        "stack": stack,
        "threads": threads,
        "tids": list(map(int, os.listdir("/proc/self/task"))),
    }


def _takes_locks(code: CodeType) -> bool:
    return "acquire" in code.co_names or not _WITH.isdisjoint(code.co_code[::2])


def _locks_in(frame: FrameType) -> Iterator[tuple[str, object]]:
    """The held locks that its code can name. Its source will tell which of them it has taken."""
    code = frame.f_code
    if not _takes_locks(code):
        return
    variables = frame.f_locals
    named = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
    level: list[tuple[str, Any]] = [*named.items(), *variables.items()]
    # Before Python 3.13 this is a copy that stays with the frame, and would keep objects alive.
    # If the script has kept it, as from locals(), there is a fourth reference.
    if type(variables) is dict and sys.getrefcount(variables) == 3 and not sys.gettrace():
        for name in code.co_varnames:
            variables.pop(name, None)
    names = {*code.co_names, "_lock"}  # A Condition has its lock there.
    for _ in range(_DEEPEST_NAME + 1):
        yield from ((name, value) for name, value in level if _is_held(value))
        level = [each for name, value in level for each in _members(name, value, names)]


def _members(name: str, value: Any, wanted: set[str]) -> Iterator[tuple[str, Any]]:
    """Found without running any of the script's code."""
    kind = type(value)
    if kind in (list, tuple, dict) and len(value) <= _MOST_THREADS:
        items = list(value.values() if kind is dict else value)
        yield from ((name, each) for each in items if _is_held(each))
    elif kind.__dictoffset__:
        with contextlib.suppress(*FAULTS):
            own = vars(value) if kind is type else object.__getattribute__(value, "__dict__")
            for space in (vars(kind), own):
                yield from ((f"{name}.{key}", space[key]) for key in wanted if key in space)


def _is_held(value: Any) -> bool:
    if type(value) is _thread.LockType:
        return value.locked()
    return type(value) is _thread.RLock and repr(value).startswith("<locked")
