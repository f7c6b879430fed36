"""Hearing of a sample's calls from the interpreter, so that no transform is wrapped or replaced."""

import _thread
import opcode
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .roles import FUNCTION, IGNORED, functions, learn
from .steps import RAISED, UNSEEN, Step, Trail

_ENDINGS = {opcode.opmap.get(name) for name in ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")}
# A step that makes more calls than this is left to run at full speed.
_MOST_CALLS = 5000
_MOST_MISSES = 200


class Tracing:
    """Before Python 3.12: a trace function, which is set only while a sample is loaded."""

    def follow(self, trail: Trail, load: Callable[..., Any], *arguments: Any) -> Any:
        calls, is_over, known = 0, False, functions.get

        def on_call(frame: FrameType, _event: str, _value: object) -> Any:
            nonlocal calls
            calls += 1
            code = frame.f_code
            function = known(id(code)) or learn(code)
            step = trail.enter(frame, function) if function.role else None
            if calls >= _MOST_CALLS or function.is_fragile:
                calls = 0
                return pause(trail.open[-1]) if trail.open and trail.open[-1].frame else None
            if step is None:
                return None
            if step.link and trail.is_known(step):
                return pause(step)
            frame.f_trace_lines = False
            return on_event

        def pause(step: Step) -> Any:
            assert step.frame
            step.frame.f_trace, step.frame = _AtEnd(resume, sys.gettrace()), None
            sys.settrace(None)

        def on_event(frame: FrameType, event: str, value: object) -> None:
            if event == "return":
                # A frame that is left by an exception also reports a return, of None.
                raised = value is None and frame.f_code.co_code[frame.f_lasti] not in _ENDINGS
                trail.leave(frame, RAISED if raised else value)
                frame.f_trace, frame.f_trace_lines = None, True

        def resume(tracer: Any) -> None:
            if not is_over and sys.gettrace() is None:
                trail.close(UNSEEN)
                sys.settrace(tracer)

        outer = sys.gettrace()
        sys.settrace(on_call)
        try:
            return load(*arguments)
        finally:
            is_over = True
            # A debugger that the script has started meanwhile stays.
            if sys.gettrace() in (on_call, None):
                sys.settrace(outer)

    def close(self) -> None:
        pass


class _AtEnd:
    """As a frame's trace function it is dropped with the frame, which tells of the return."""

    def __init__(self, resume: Callable[[Any], None], tracer: object) -> None:
        self._resume, self._tracer = resume, tracer

    def __call__(self, *_event: object) -> None:
        pass

    def __del__(self) -> None:
        self._resume(self._tracer)


class Monitoring:
    """Code that is never a step costs a few events, and nothing from then on."""

    def __init__(self, api: Any, tool: int) -> None:
        self._api, self._tool = api, tool
        self._trails: dict[int, Trail | None] = {}
        self._watched: dict[int, CodeType] = {}
        api.use_tool_id(tool, "torchdbg data")
        events = api.events
        for event, callback in (
            (events.PY_START, self._on_start),
            (events.PY_RESUME, self._on_start),
            (events.PY_RETURN, self._on_return),
            (events.PY_YIELD, self._on_return),
            (events.PY_UNWIND, self._on_unwind),
        ):
            api.register_callback(tool, event, callback)
        api.set_events(tool, events.PY_START | events.PY_RESUME | events.PY_UNWIND)

    def follow(self, trail: Trail, load: Callable[..., Any], *arguments: Any) -> Any:
        thread = _thread.get_ident()
        outer, self._trails[thread] = self._trails.get(thread), trail
        try:
            return load(*arguments)
        finally:
            self._trails[thread] = outer

    def _on_start(self, code: CodeType, _offset: int) -> Any:
        function = functions.get(id(code)) or learn(code)
        if function.role == IGNORED:
            return self._api.DISABLE
        trail = self._trails.get(_thread.get_ident())
        if trail and trail.enter(sys._getframe(1), function):
            function.misses = None
            if id(code) not in self._watched:
                self._watched[id(code)] = code
                events = self._api.events
                self._api.set_local_events(self._tool, code, events.PY_RETURN | events.PY_YIELD)
        elif function.role == FUNCTION and function.misses is not None:
            function.misses += 1
            if function.misses > _MOST_MISSES:
                return self._api.DISABLE
        return None

    def _on_return(self, _code: CodeType, _offset: int, value: object) -> None:
        if trail := self._trails.get(_thread.get_ident()):
            trail.leave(sys._getframe(1), value)

    def _on_unwind(self, _code: CodeType, _offset: int, _error: BaseException) -> None:
        if trail := self._trails.get(_thread.get_ident()):
            trail.leave(sys._getframe(1), RAISED)

    def close(self) -> None:
        self._api.set_events(self._tool, 0)
        for code in self._watched.values():
            self._api.set_local_events(self._tool, code, 0)
        self._api.free_tool_id(self._tool)


def make_events() -> Tracing | Monitoring:
    api = getattr(sys, "monitoring", None)
    free = [tool for tool in (4, 3) if api and api.get_tool(tool) is None]
    return Monitoring(api, free[0]) if free else Tracing()
