"""Deciding where Python code stops. tracing.py brings the events."""

import os
import site
import sys
from types import CodeType, FrameType, TracebackType
from typing import Any

from . import evaluation
from .plumbing import EVALUATION_FILE, plumbing_kind

_COROUTINE = 0x80 | 0x200
_NO_FAULTS = (StopIteration, StopAsyncIteration, GeneratorExit, SystemExit)
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


def frames_of(thread: int) -> list[FrameType]:
    """A thread's frames, oldest first. A frame's depth is its place here, counted from 1."""
    frames = []
    frame: FrameType | None = sys._current_frames().get(thread)
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _is_plumbing(code: CodeType) -> bool:
    return plumbing_kind(code.co_filename, code.co_name) is not None


class Step:
    """One stepping command, as session/agent.py words it."""

    def __init__(self, wanted: dict[str, Any]) -> None:
        self.mode: str = wanted["mode"]
        self.thread: int | None = wanted["thread"]
        self.enters = self.mode in ("into", "pause")
        frames = frames_of(self.thread)[: wanted["depth"]] if self.thread else []
        self.start = frames[-1] if frames else None
        self.past_line = self.start.f_lineno if self.start and self.mode == "until" else 0
        self.returned: list[object] = []
        self.awaits = bool(self.start and self.start.f_code.co_flags & _COROUTINE)
        # `finish` stops as soon as the caller runs again, in the middle of its line. But each await
        # runs a coroutine's callers too, so that one stops in its own frame, as it returns.
        self.by_instruction = self.mode == "back" or (self.mode == "out" and not self.awaits)

        callers = [frame for frame in frames[:-1] if not _is_plumbing(frame.f_code)]
        if self.awaits:
            # An await passes through the event loop, where nobody wants to stop.
            callers = [frame for frame in callers if frame.f_code.co_flags & _COROUTINE]
        self.frames = {*callers, *(frames[-1:] if self.mode != "out" else [])}
        self.codes = {id(frame.f_code) for frame in self.frames}


class Rules:
    def __init__(self) -> None:
        self.step: Step | None = None
        self.catches: list[str] = []
        self._step_serial = 0
        self._skip_libraries = True
        self._breakpoints: dict[str, dict[int, list[dict[str, Any]]]] = {}
        self._real_paths: dict[str, str] = {}
        folders = [os.path.dirname(os.__file__), *site.getsitepackages()]
        self._library_folders = tuple(os.path.realpath(folder) + os.sep for folder in folders)

    def update(self, state: dict[str, Any]) -> None:
        breakpoints: dict[str, dict[int, list[dict[str, Any]]]] = {}
        for each in state["breakpoints"]:
            breakpoints.setdefault(each["file"], {}).setdefault(each["line"], []).append(each)
        self._breakpoints = breakpoints
        self.catches = state["catches"]
        self._skip_libraries = state["skip_libraries"]
        # A step that is under way belongs to the stack as it was when the step began.
        if state["step"] is None or state["step_serial"] != self._step_serial:
            self.step = Step(state["step"]) if state["step"] else None
        self._step_serial = state["step_serial"]

    @property
    def idle(self) -> bool:
        return self.step is None and not self._breakpoints

    def lines_of(self, code: CodeType) -> dict[int, list[dict[str, Any]]]:
        """The breakpoints in this code's file."""
        return self._breakpoints.get(self._real_path(code), {})

    def may_step_in(self, code: CodeType) -> bool:
        step = self.step
        return step is not None and (id(code) in step.codes or self._may_enter(step, code))

    def _may_enter(self, step: Step, code: CodeType) -> bool:
        if not step.enters or _is_plumbing(code) or code.co_filename == EVALUATION_FILE:
            return False
        if step.mode == "pause" or not self._skip_libraries:
            return True
        path = self._real_path(code)
        if step.start is None and code.co_name == "<module>":
            # The script's first line counts even if the script is a library's.
            return path == os.path.realpath(getattr(sys.modules["__main__"], "__file__", ""))
        return self._is_users(code)

    def _is_users(self, code: CodeType) -> bool:
        path = self._real_path(code)
        is_installed = "/site-packages/" in path or "/dist-packages/" in path
        is_library = is_installed or path.startswith(self._library_folders)
        return not (is_library or code.co_filename.startswith("<"))

    def stops_at_raise(self, error: BaseException, passed: list[TracebackType]) -> bool:
        """Once for each exception, in the first frame worth stopping in that it comes to."""
        if isinstance(error, _NO_FAULTS):
            return False
        codes = (each.tb_frame.f_code for each in passed)
        worthy = [
            not _is_plumbing(code) and (self._is_users(code) or not self._skip_libraries)
            for code in codes
        ]
        return worthy[:1] == [True] and sum(worthy) == 1

    def _real_path(self, code: CodeType) -> str:
        name = code.co_filename
        if name not in self._real_paths:
            self._real_paths[name] = name if name.startswith("<") else os.path.realpath(name)
        return self._real_paths[name]

    def step_ends_at(self, frame: FrameType, thread: int, new_line: bool) -> bool:
        step = self.step
        if step is None or step.thread not in (None, thread):
            return False
        if frame.f_lineno is None:
            return False  # As on the way into an exception handler.
        if frame is step.start and step.awaits and step.returned:
            return True
        if frame in step.frames:
            still_behind = frame is step.start and frame.f_lineno <= step.past_line
            return step.by_instruction or (new_line and not still_behind)
        return new_line and self._may_enter(step, frame.f_code)

    def hits(self, frame: FrameType) -> tuple[list[int], list[str]]:
        """The breakpoints that stop at this line now, and the errors of their conditions."""
        numbers, errors = [], []
        for each in self.lines_of(frame.f_code).get(frame.f_lineno, ()):
            if not _is_new_arrival(frame, each):
                continue
            try:
                if each["condition"]:
                    if "code" not in each:
                        each["code"] = evaluation.compile_text(each["condition"], "eval")
                    if not eval(each["code"], evaluation.scope(frame)):
                        continue
            except Exception as error:  # noqa: BLE001 - the user's condition
                errors.append(
                    f"the condition of breakpoint {each['number']} failed: "
                    + evaluation.error_text(error)
                )
            numbers.append(each["number"])
        return numbers, errors


def _is_new_arrival(frame: FrameType, breakpoint: dict[str, Any]) -> bool:
    """The interpreter can report a line several times for one pass through it."""
    code, line = frame.f_code, frame.f_lineno
    if code.co_name in _COMPREHENSIONS and code.co_firstlineno == line:
        return False  # The frame that made it has had that line.
    earlier = [each for start, _, each in code.co_lines() if start < frame.f_lasti and each]
    if breakpoint["at_entry"]:
        return line not in earlier
    # A call written over several lines comes back to its first, and so does the end of a `with`.
    return not (earlier and line < earlier[-1] <= breakpoint["last_line"])
