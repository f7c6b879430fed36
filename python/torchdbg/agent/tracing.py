"""Line events from the interpreter: sys.monitoring where it exists, and C-level tracing before."""

import opcode
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

from .hooks import ImportWatcher
from .rules import Rules, frames_of
from .runtime import Runtime

# Called with the frame, and whether it is starting a line.
OnPosition = Callable[[FrameType, bool], None]
# Called in each frame that an exception comes to, with its traceback from that frame down.
OnRaise = Callable[[FrameType, BaseException, TracebackType | None], None]

_CALL, _EXCEPTION, _LINE, _RETURN, _OPCODE = 0, 1, 2, 3, 7
_ENDINGS = ("RETURN_VALUE", "YIELD_VALUE")


class Tracer:
    def __init__(self, rules: Rules, on_position: OnPosition, on_raise: OnRaise) -> None:
        self._rules = rules
        self._on_position = on_position
        self._on_raise = on_raise

    def refresh(self) -> None:
        """Ask for the events that the rules need now. Any thread may call this."""
        raise NotImplementedError

    def reenter(self) -> None:
        """Call inside sys.call_tracing."""

    def _on_return(self, frame: FrameType, value: object, is_yield: bool) -> None:
        step = self._rules.step
        if step and step.mode == "out" and frame is step.start and not (is_yield and step.awaits):
            step.returned = [value]
            if step.awaits:
                self._on_position(frame, False)


class Monitoring(Tracer):
    """Each line that cannot stop costs one event, and nothing from then on."""

    def __init__(self, rules: Rules, on_position: OnPosition, on_raise: OnRaise) -> None:
        super().__init__(rules, on_position, on_raise)
        self._api: Any = sys.__dict__["monitoring"]
        self._tool: int | None = None
        self._watched: list[CodeType] = []

    def refresh(self) -> None:
        raises = "raised" in self._rules.catches
        if self._tool is None and self._rules.idle and not raises:
            return
        api, events, tool, step = self._api, self._api.events, self._claim(), self._rules.step
        while self._watched:
            api.set_local_events(tool, self._watched.pop(), 0)
        api.set_events(tool, events.LINE * (not self._rules.idle) | events.RAISE * raises)
        frames = step.frames if step and step.by_instruction else ()
        wanted = dict.fromkeys((frame.f_code for frame in frames), events.INSTRUCTION)
        if step and step.start and step.mode == "out":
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
            api.register_callback(self._tool, events.PY_YIELD, self._yield)
            api.register_callback(self._tool, events.RAISE, self._raise)
        return self._tool

    def _line(self, code: CodeType, line: int) -> object:
        if line not in self._rules.lines_of(code) and not self._rules.may_step_in(code):
            return self._api.DISABLE
        self._on_position(sys._getframe(1), True)
        return None

    def _instruction(self, code: CodeType, offset: int) -> None:
        self._on_position(sys._getframe(1), False)

    def _raise(self, code: CodeType, offset: int, error: BaseException) -> None:
        self._on_raise(sys._getframe(1), error, error.__traceback__)

    def _return(self, code: CodeType, offset: int, value: object) -> None:
        self._on_return(sys._getframe(1), value, is_yield=False)

    def _yield(self, code: CodeType, offset: int, value: object) -> None:
        self._on_return(sys._getframe(1), value, is_yield=True)


class Tracing(Tracer):
    """Threads are traced only while there is something to stop for."""

    def __init__(
        self,
        rules: Rules,
        on_position: OnPosition,
        on_raise: OnRaise,
        runtime: Runtime,
        imports: ImportWatcher,
    ) -> None:
        super().__init__(rules, on_position, on_raise)
        self._runtime = runtime
        self._threading: ModuleType | None = None
        self._events: list[int] = []
        # One object each, since the runtime may be calling them when they are set again.
        self._handlers = self._on_event, self._adopt
        imports.after_import("threading", self._follow_threads)

    def _follow_threads(self, threading: ModuleType) -> None:
        self._threading = threading
        if self._events:
            threading.settrace(self._adopt)

    def refresh(self) -> None:
        step, idle = self._rules.step, self._rules.idle
        wanted = [_CALL, _LINE] * (not idle) + [_EXCEPTION] * ("raised" in self._rules.catches)
        if not (wanted or self._events):
            return
        self._events = wanted
        if step and step.mode in ("out", "back"):
            self._events += [_RETURN, _OPCODE]
        if self._threading:
            self._threading.settrace(self._adopt if wanted else None)
        for thread in sys._current_frames():
            for frame in frames_of(thread):
                frame.f_trace_lines = idle or self._wants(frame)
                frame.f_trace_opcodes = bool(step and step.by_instruction and frame in step.frames)
        self._install()

    def reenter(self) -> None:
        # In Python 3.11, sys.call_tracing does not by itself turn the events back on.
        if self._events:
            self._install()

    def _install(self) -> None:
        self._runtime.trace_threads(self._handlers[0], self._events, self._handlers[1])

    def _adopt(self, frame: FrameType, _event: str, _value: object) -> None:
        """For sys.settrace: a new thread's, or a script's that puts back what it found."""
        self._install()
        self._on_event(frame, _CALL, None)

    def _wants(self, frame: FrameType) -> bool:
        code, step = frame.f_code, self._rules.step
        lines = self._rules.lines_of(code)
        if lines and any(line in lines for _, _, line in code.co_lines()):
            return True
        if step is None:
            return False
        return frame in step.frames or (step.enters and self._rules.may_step_in(code))

    def _on_event(self, frame: FrameType, event: int, value: Any) -> None:
        if event == _CALL:
            frame.f_trace_lines = self._wants(frame)
        elif event == _EXCEPTION:
            self._on_raise(frame, *value[1:])
        elif event != _RETURN:
            self._on_position(frame, event == _LINE)
        # A frame that is left by an exception also reports a return, of None.
        elif (ending := opcode.opname[frame.f_code.co_code[frame.f_lasti]]) in _ENDINGS:
            self._on_return(frame, value, is_yield=ending == "YIELD_VALUE")


def make_tracer(
    rules: Rules,
    on_position: OnPosition,
    on_raise: OnRaise,
    runtime: Runtime,
    imports: ImportWatcher,
) -> Tracer:
    if hasattr(sys, "monitoring"):
        return Monitoring(rules, on_position, on_raise)
    return Tracing(rules, on_position, on_raise, runtime, imports)
