"""Line events from the interpreter: sys.monitoring where it exists, and sys.settrace before."""

import opcode
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import Any

from .hooks import ImportWatcher
from .rules import Rules, frames_of
from .runtime import Runtime, object_at

# Called with the frame, and whether it is starting a line.
OnPosition = Callable[[FrameType, bool], None]

_C_EVENTS = {0: "call", 2: "line", 3: "return", 7: "opcode"}


class Tracer:
    def __init__(self, rules: Rules, on_position: OnPosition) -> None:
        self._rules = rules
        self._on_position = on_position

    def refresh(self) -> None:
        """Ask for the events that the rules need now. Any thread may call this."""
        raise NotImplementedError

    def reenter(self) -> None:
        """Call inside sys.call_tracing."""

    def _on_return(self, frame: FrameType, value: object) -> None:
        step = self._rules.step
        if step and step.mode == "out" and frame is step.start:
            step.returned = [value]


class Monitoring(Tracer):
    """Each line that cannot stop costs one event, and nothing from then on."""

    def __init__(self, rules: Rules, on_position: OnPosition) -> None:
        super().__init__(rules, on_position)
        self._api: Any = sys.__dict__["monitoring"]
        self._tool: int | None = None
        self._watched: list[CodeType] = []

    def refresh(self) -> None:
        if self._tool is None and self._rules.idle:
            return
        api, events, tool, step = self._api, self._api.events, self._claim(), self._rules.step
        while self._watched:
            api.set_local_events(tool, self._watched.pop(), 0)
        api.set_events(tool, 0 if self._rules.idle else events.LINE)
        if step and step.by_instruction:
            wanted = dict.fromkeys((frame.f_code for frame in step.frames), events.INSTRUCTION)
            if step.start:
                ending = events.PY_RETURN | events.PY_YIELD
                wanted[step.start.f_code] = wanted.get(step.start.f_code, 0) | ending
            for code, mask in wanted.items():
                api.set_local_events(tool, code, mask)
                self._watched.append(code)
        api.restart_events()

    def _claim(self) -> int:
        if self._tool is None:
            api, events = self._api, self._api.events
            # The ids that are not set aside come first, so that pdb or debugpy can have theirs.
            self._tool = next(tool for tool in (4, 3, 0, 5, 2, 1) if api.get_tool(tool) is None)
            api.use_tool_id(self._tool, "torchdbg")
            api.register_callback(self._tool, events.LINE, self._line)
            api.register_callback(self._tool, events.INSTRUCTION, self._instruction)
            api.register_callback(self._tool, events.PY_RETURN, self._return)
            api.register_callback(self._tool, events.PY_YIELD, self._return)
        return self._tool

    def _line(self, code: CodeType, line: int) -> object:
        if line not in self._rules.lines_of(code) and not self._rules.may_step_in(code):
            return self._api.DISABLE
        self._on_position(sys._getframe(1), True)
        return None

    def _instruction(self, code: CodeType, offset: int) -> None:
        self._on_position(sys._getframe(1), False)

    def _return(self, code: CodeType, offset: int, value: object) -> None:
        self._on_return(sys._getframe(1), value)


class SetTrace(Tracer):
    """Each thread traces only while there is something to stop for."""

    def __init__(
        self, rules: Rules, on_position: OnPosition, runtime: Runtime, imports: ImportWatcher
    ) -> None:
        super().__init__(rules, on_position)
        self._runtime = runtime
        self._threading: ModuleType | None = None
        self._active = False
        imports.after_import("threading", self._follow_threads)

    def _follow_threads(self, threading: ModuleType) -> None:
        self._threading = threading
        if self._active:
            threading.settrace(self._call)

    def refresh(self) -> None:
        was_active, self._active = self._active, not self._rules.idle
        if not (was_active or self._active):
            return
        if self._threading:
            self._threading.settrace(self._call if self._active else None)
        step = self._rules.step
        for thread in sys._current_frames():
            for frame in frames_of(thread):
                wanted = self._wants(frame) or bool(step and frame is step.start)
                frame.f_trace = self._event if wanted else None
                frame.f_trace_opcodes = bool(step and step.by_instruction and frame in step.frames)
        self._runtime.trace_threads(self._take_over)

    def reenter(self) -> None:
        # In Python 3.11, sys.call_tracing does not by itself turn the events back on.
        sys.settrace(self._call if self._active else None)

    def _take_over(self, _argument: int, frame: FrameType, event: int, value: int) -> int:
        """A thread's first event after a refresh: only it can call sys.settrace for itself."""
        sys.settrace(self._call if self._active else None)
        name = _C_EVENTS.get(event)
        if name == "call":
            frame.f_trace = self._call(frame, name, None)
        elif name and frame.f_trace:
            self._event(frame, name, object_at(value))
        return 0

    def _wants(self, frame: FrameType) -> bool:
        code = frame.f_code
        lines = self._rules.lines_of(code)
        if lines and any(line in lines for _, _, line in code.co_lines()):
            return True
        step = self._rules.step
        return bool(
            step and (frame in step.frames or (step.enters and self._rules.may_step_in(code)))
        )

    def _call(self, frame: FrameType, event: str, value: Any) -> Any:
        return self._event if self._wants(frame) else None

    def _event(self, frame: FrameType, event: str, value: Any) -> Any:
        if event in ("line", "opcode"):
            self._on_position(frame, event == "line")
        elif event == "return" and _returns_normally(frame):
            self._on_return(frame, value)
        return frame.f_trace


def _returns_normally(frame: FrameType) -> bool:
    """A frame that is left by an exception also reports a return, of None."""
    return opcode.opname[frame.f_code.co_code[frame.f_lasti]] in ("RETURN_VALUE", "YIELD_VALUE")


def make_tracer(
    rules: Rules, on_position: OnPosition, runtime: Runtime, imports: ImportWatcher
) -> Tracer:
    if hasattr(sys, "monitoring"):
        return Monitoring(rules, on_position)
    return SetTrace(rules, on_position, runtime, imports)
