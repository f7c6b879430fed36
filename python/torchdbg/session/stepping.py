"""Stepping in C++, built on gdb's own steps.

gdb gives a step up when anything else stops the process, our own hidden stops included, and
walks into code that nobody wants to see. So a plan keeps its goal, and looks where it is after
every halt.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator
from typing import TYPE_CHECKING

from torchdbg.gdb.debugger import Halt, NativeFrame, Thread
from torchdbg.operators.calls import Call
from torchdbg.operators.wire import Event, Scope
from torchdbg.session.events import Reason, Returned
from torchdbg.session.native import CONTINUE, Plan
from torchdbg.stack.folding import DISPATCHER, is_support_code
from torchdbg.values.plain import show

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_COMMANDS = {"over": "-exec-next", "into": "-exec-step", "until": "-exec-until"}
_STEP_ENDED = ("end-stepping-range", "location-reached")


class Stepper:
    """One command, given in one frame of a thread."""

    def __init__(self, process: Process, thread: Thread, frame: NativeFrame) -> None:
        self._process = process
        self._stops = process.native_stops
        self._thread = thread
        self._unwinder = process.native.unwinder
        self._start = frame if frame.base else self._unwinder.walk(thread)[0][frame.level]
        self._base = self._start.base
        self._began_in_watcher = process.placement.watcher.is_stop(frame.pc)
        self._returned: Returned | None = None

    def step(self, mode: str) -> Plan:
        on_its_way = self._start.level == 0 and self._start.line is not None
        while True:
            if on_its_way:
                halt = yield f"{_COMMANDS[mode]} --thread {self._thread.number} --frame 0"
                if self._is_ours(halt, _STEP_ENDED) and self._is_worth_seeing(halt.top):
                    self._stop(halt.top)
                    return
            frame = yield from self._come_back(self._base, "into" if mode == "into" else "over")
            if frame is None:
                return
            if (frame.file, frame.line) != (self._start.file, self._start.line):
                self._stop(frame)
                return
            on_its_way = True

    def finish(self) -> Plan:
        base, leaving = self._base + 1, self._calls_left()
        operators = [each for each in leaving if each.scope is Scope.OPERATOR]
        nodes = [each for each in leaving if each.is_node]
        if nodes:
            operators = [each for each in operators if each.depth > nodes[-1].depth]
        if operators or nodes:
            halt = yield from self._await_end(operators[0] if operators else nodes[-1])
            # The Python that began a backward pass gets no operator's result, and runs much later.
            if nodes or self._process.agent is None:
                self._stop(halt.top)
                return
        frame = yield from self._come_back(base, "back")
        if frame is not None:
            self._stop(frame)

    def _calls_left(self) -> list[Call]:
        """Those that end before a frame worth stopping in runs again, outermost first."""
        activity = self._process.placement.watcher.activity(self._thread.ident)
        calls = activity.calls[:-1] if Event.ENDING in activity.events else activity.calls
        frames = self._unwinder.walk(self._thread)[0] if calls else []
        goals = (each.sp for each in frames if each.base > self._base and self._is_goal(each))
        between = range(self._base, next(goals, 1 << 64))
        return [each for each in calls if each.stack_address in between]

    def _await_end(self, call: Call) -> Generator[str, Halt, Halt]:
        watcher = self._process.placement.watcher
        watcher.stop_thread(self._thread.ident, Event.END, call.depth)
        while True:
            halt = yield CONTINUE
            activity = watcher.event_at(halt)
            if Event.END in activity.events:
                break
        watcher.stop_no_thread()
        if Event.THROWN in activity.events:
            self._process.note(f"{call.title} has raised an error")
        elif results := watcher.reader.results(activity):
            value = show(results[0] if len(results) == 1 else tuple(results))
            self._returned = Returned(value, call.title)
        self._base = -1
        return halt

    def _come_back(self, base: int, python_mode: str) -> Generator[str, Halt, NativeFrame | None]:
        """Run until a frame worth seeing is the newest, no deeper than `base`.

        If Python comes first, hand the step over to the agent and give None.
        """
        while True:
            frames = self._unwinder.walk(self._thread)[0]
            outer = [each for each in frames if each.base >= base]
            if self._process.agent is None and self._began_in_watcher:
                outer = list(itertools.dropwhile(self._is_plumbing, outer))
            goal = next((each for each in outer if self._is_goal(each)), None)
            leaving = next((each for each in frames if each.base == self._base), None)
            # Only the frame that returns can tell us its result.
            wants_result = python_mode == "back" and leaving and leaving.line is not None
            if leaving and wants_result and leaving.level + 1 < len(frames):
                level = leaving.level
            elif goal is not None and goal.line is not None and not self._is_interpreter(goal):
                if goal.level == 0:
                    return goal
                level = goal.level - 1
            elif self._process.agent is None and outer and outer[0].level > 0:
                level = outer[0].level - 1  # With no agent, a native caller is all we can offer.
            elif self._process.agent is None and outer and base > self._base:
                return outer[0]
            else:
                self._stops.step_to_python(self._thread, base, python_mode, self._returned)
                return None
            halt = yield f"-exec-finish --thread {self._thread.number} --frame {level}"
            if wants_result and self._is_ours(halt, ("function-finished",)):
                if halt.result:
                    value = self._process.values.history_value(halt.result, halt.thread)
                    self._returned = Returned(value)
                self._base = -1

    def _is_ours(self, halt: Halt, reasons: tuple[str, ...]) -> bool:
        return halt.thread.number == self._thread.number and halt.reason in reasons

    def _is_goal(self, frame: NativeFrame) -> bool:
        return self._is_worth_seeing(frame) or self._is_interpreter(frame)

    def _is_plumbing(self, frame: NativeFrame) -> bool:
        return self._unwinder.describe(frame).fold == DISPATCHER

    def _is_interpreter(self, frame: NativeFrame) -> bool:
        interpreter = self._unwinder.interpreter
        return interpreter is not None and interpreter.start <= frame.pc < interpreter.end

    def _is_worth_seeing(self, frame: NativeFrame) -> bool:
        if frame.file is None:
            return False
        if frame.file == self._start.file:
            return True
        if is_support_code(frame.file):
            return False
        # In a debug build the dispatcher has lines too. An overlay's are there by the user's wish.
        library = self._unwinder.modules.at(frame.pc)
        is_torchs = library is not None and library.path.name.startswith(("libtorch", "libc10"))
        return not (is_torchs and self._is_plumbing(frame))

    def _stop(self, frame: NativeFrame) -> None:
        self._stops.stop_at(Reason.STEP, self._thread, frame, returned=self._returned)
