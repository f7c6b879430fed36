"""Frames and stacks, as plain data."""

from dataclasses import dataclass
from pathlib import Path

from torchdbg.gdb.debugger import NativeFrame
from torchdbg.operators.calls import Call
from torchdbg.values.cpython.frames import PyFrame


@dataclass(frozen=True)
class Frame:
    function: str
    is_python: bool
    file: str | None = None
    line: int | None = None
    library: Path | None = None
    # What kind of plumbing it is, if it only passes a call along.
    fold: str | None = None
    # For a Python frame, this is the call of the interpreter that runs it.
    native: NativeFrame | None = None
    python: PyFrame | None = None
    # For a Python frame, its place among the thread's Python frames: 1 is the oldest.
    depth: int = 0
    # For a native frame, the innermost operator or node that it works for, if that is known.
    call: Call | None = None
    # It stands for that call itself, which is about to start or has just ended.
    is_operator: bool = False


@dataclass(frozen=True)
class Stack:
    """Newest first."""

    frames: tuple[Frame, ...]
    # Why the stack is partial, if it is.
    problems: tuple[str, ...] = ()

    def first_python(self, start: int = 0) -> Frame | None:
        return next((frame for frame in self.frames[start:] if frame.is_python), None)
