"""What the user is looking at, and how the session's events are shown to them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from torchdbg.cli import render_operators, render_stack
from torchdbg.cli.output import error, say, style
from torchdbg.cli.render_operators import place_text
from torchdbg.cli.render_source import source_lines
from torchdbg.cli.render_values import ValueRenderer
from torchdbg.errors import TorchdbgError
from torchdbg.operators.calls import Call, Place
from torchdbg.operators.wire import Scope
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.terminal import Terminal
from torchdbg.session.breakpoints import Line
from torchdbg.session.events import Ended, Evaluated, Event, Note, Reason, State, Stopped
from torchdbg.session.inspector import Result
from torchdbg.session.process import Process
from torchdbg.session.python_stops import StoppedMeanwhile
from torchdbg.session.session import Session
from torchdbg.stack.frames import Frame, Stack
from torchdbg.values.model import Value

_HEADLINES = {
    Reason.ATTACH: "Stopped in ",
    Reason.CALL: "Stopped by breakpoint() in ",
    Reason.INTERRUPT: "Interrupted in ",
}


class View:
    def __init__(self, interpreter: Interpreter, terminal: Terminal | None) -> None:
        self.session = Session(interpreter, self._on_event)
        self.terminal = terminal
        self.exit_status: int | None = None
        self.is_done = False
        self.displays: dict[int, str] = {}
        # The file and line from which a bare `list` goes on.
        self.listing: tuple[str, int] | None = None
        self.tid = 0
        self.index = 0
        self.stop: Stopped | None = None
        # While the user is typing, events wait here.
        self.held_events: list[Event] | None = None
        self._last_place: tuple[int, str] | None = None

    # The selection.

    @property
    def process(self) -> Process:
        process = self.session.processes.get(self.stop.pid) if self.stop else None
        if process is None or process.state is State.GONE:
            raise TorchdbgError("the process has ended")
        return process

    @property
    def stack(self) -> Stack:
        return self.process.inspector.stack(self.tid)

    @property
    def frame(self) -> Frame | None:
        if self.stop and (self.tid, self.index) == (self.stop.tid, 0):
            return self.stop.frame
        return self.stack.frames[self.index] if self.stack.frames else None

    @property
    def file(self) -> str | None:
        """Of the selected frame; before the first line, the script."""
        frame, script = self.frame, self.session.script
        if frame is None:
            return str(script.path) if script and script.path else None
        return frame.file

    def select(self, tid: int, index: int | None = None) -> None:
        """With no index, the newest frame that has source."""
        if index is None:
            frames = enumerate(self.process.inspector.stack(tid).frames)
            index = next((i for i, each in frames if each.line and not each.fold), 0)
        self.tid, self.index, self.listing = tid, index, None

    # Running.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The script has the keyboard while it may run."""
        with self.terminal.lent() if self.terminal else contextlib.nullcontext():
            try:
                yield
            finally:
                self._make_room()

    def follow(self) -> None:
        """Show the stop that the user has not seen, if there is one."""
        stopped = self.session.stopped
        if stopped and not any(each.stop is self.stop for each in stopped):
            self.show_stop(stopped[0].stop)

    def evaluate(self, expression: str) -> Result:
        with self.running():
            return self.process.inspector.evaluate(expression, self.tid, self.index)

    # Showing.

    def _make_room(self) -> None:
        if self.terminal:
            self.terminal.drain()
            if not self.terminal.at_line_start:
                self.terminal.at_line_start = True
                say()

    def _on_event(self, event: Event) -> None:
        if self.held_events is not None:
            if not isinstance(event, Ended) or event.pid == self.session.main.pid:
                self.held_events.append(event)
            return
        match event:
            case Note(text):
                self._make_room()
                say(text)
            case Evaluated(value):
                self._make_room()
                self.show_value(value, "The expression gave: ")
            case Ended(pid, status) if pid == self.session.main.pid:
                self.exit_status, self.is_done = status, True
            case Stopped():
                self.stop = None if event is self.stop else self.stop

    def release_events(self) -> None:
        events, self.held_events = self.held_events or [], None
        for event in events:
            self._on_event(event)

    def show_stop(self, stop: Stopped) -> None:
        self._make_room()
        self.stop = stop
        self.select(stop.tid, 0)
        frame = stop.frame
        if frame is None:
            return
        place = stop.tid, frame.function
        if stop.changes:
            self._show_changes(stop)
        elif frame.is_operator:
            self._show_operator(stop)
        elif (
            stop.reason is not Reason.STEP
            or place != self._last_place
            or stop.returned
            or stop.entered
        ):
            self._show_entered(stop, frame)
            say(self._headline(stop), style(frame.function, bold=True), _where(frame))
        self._last_place = place
        if stop.reason is Reason.CALL and stop.detail:
            say(stop.detail)
        if frame.line is None and stop.reason in (Reason.ATTACH, Reason.INTERRUPT, Reason.SIGNAL):
            self.select(stop.tid)
        if self.index:
            self.show_frame()
        else:
            self._show_line(frame)
        is_arrival = (
            stop.reason is Reason.BREAKPOINT
            or stop.detail
            or not (stop.returned or frame.is_operator)
        )
        if frame.call and frame.line is None and is_arrival and not (self.index or stop.changes):
            self._show_arguments(frame, frame.call)
        if stop.reason is not Reason.STEP or stop.entered:
            self._show_forward(stop)
        if stop.reason is Reason.STEP and stop.detail:
            say(style(stop.detail, dim=True))
        if stop.returned:
            self.show_value(stop.returned.value, "Returned: ")
            if stop.returned.operator:
                say(style(f"(the result of {stop.returned.operator})", dim=True))
        self.show_displays()

    def _show_operator(self, stop: Stopped) -> None:
        *_, call = stop.calls
        chain = render_operators.call_chain(stop.calls) or call.title
        ending = "At the end of " if stop.reason is Reason.STEP and not stop.detail else ""
        is_forward = call.place and not any(each.scope is Scope.BACKWARD for each in stop.calls)
        caller = f", called at {place_text(call.place)}" if call.place and is_forward else ""
        say(self._headline(stop), ending, style(chain, bold=True), caller)
        if call.place and is_forward:
            self._show_place(call.place)

    def _show_entered(self, stop: Stopped, frame: Frame) -> None:
        if stop.entered and frame.line:
            arguments = self.process.inspector.arguments(stop.entered)
            say(style(render_operators.signature(stop.entered.title, arguments), dim=True))

    def _show_arguments(self, frame: Frame, call: Call) -> None:
        if not frame.is_operator:
            say(style(f"in {call.title}, with", dim=True))
        renderer = ValueRenderer(self.process.read)
        for name, value in self.process.inspector.arguments(call):
            say(f"  {name} = ", "\n  ".join(renderer.nested(value)))

    def _show_forward(self, stop: Stopped) -> None:
        for node in [each for each in stop.calls if each.is_node][-1:]:
            if node.place:
                say(f"{node.name} was made in the forward pass at {place_text(node.place)}")
                self._show_place(node.place)
            elif not node.name.endswith("AccumulateGrad"):
                text = f"The line that made {node.name} ran before the first breakpoint was set."
                say(style(text, dim=True))

    def _show_changes(self, stop: Stopped) -> None:
        for number, change in zip(stop.breakpoints[::-1], stop.changes[::-1], strict=False):
            say(f"Watch {number}: {render_operators.change_text(change)}")
        chain, frame = render_operators.call_chain(stop.calls), stop.frame
        assert frame is not None
        if not all(each.is_caught for each in stop.changes):
            say("It was written outside every operator, as by NumPy, some time before ", chain)
        else:
            # An optimised kernel does its writing in a loop that has a helper's name.
            kernels = (f for f in self.stack.frames if f.function.startswith("at::native::"))
            frame = frame if frame.line or frame.is_operator else next(kernels, frame)
            function = "" if frame.is_operator else f"{frame.function}{_where(frame)}"
            say("Written by ", style(", in ".join(filter(None, (chain, function))), bold=True))
        place = stop.calls[-1].place if stop.calls else None
        caller = None if place else self.stack.first_python()
        if caller and caller.file and caller.line:
            place = Place(caller.file, caller.line, caller.function)
        if place and not any(each.is_node for each in stop.calls):
            say(f"called at {place_text(place)}")
            self._show_place(place)

    def _show_place(self, place: Place) -> None:
        self._show_line(Frame(place.function, True, place.file, place.line))

    def _headline(self, stop: Stopped) -> str:
        whose = f"[pid {stop.pid}] " * (stop.pid != self.session.main.pid)
        if stop.reason is Reason.BREAKPOINT:
            numbers = " and ".join(map(str, stop.breakpoints)) or "set in gdb"
            return f"{whose}Breakpoint {numbers}, "
        if stop.reason is Reason.SIGNAL:
            return f"{whose}Stopped by {stop.detail} in "
        return whose + _HEADLINES.get(stop.reason, "")

    def show_frame(self) -> None:
        if not self.stack.frames:
            raise TorchdbgError("there are no frames yet. `step` goes to the script's first line.")
        frame = self.stack.frames[self.index]
        say(*render_stack.frame_line(render_stack.labels(self.stack)[self.index], frame))
        self._show_line(frame)

    def _show_line(self, frame: Frame) -> None:
        if frame.file and frame.line and not frame.file.startswith("<"):
            try:
                say(*next(source_lines(frame.file, frame.line, frame.line)))
            except TorchdbgError as problem:
                say(style(f"({problem})", dim=True))

    def show_source(self, file: str, first: int, last: int) -> None:
        frame, path = self.frame, Path(file).resolve()
        here = frame.line if frame and frame.file and Path(frame.file).resolve() == path else None
        targets = (each.target for each in self.session.breakpoints.enabled)
        lines = [t.line for t in targets if isinstance(t, Line) and t.file == path]
        for line in source_lines(file, first, last, here, lines):
            say(*line)

    def show_value(self, value: Value, lead: str = "", flags: str = "") -> None:
        renderer = ValueRenderer(self.process.read, details="v" in flags, all_values="a" in flags)
        say(lead, "\n".join(renderer.lines(value)))

    def show_result(self, result: Result, lead: str = "", flags: str = "") -> None:
        self.show_value(result.value, lead, flags)
        if home := result.found_in:
            say(style(f"(from {home.function} at {render_stack.place(home)})", dim=True))

    def show_displays(self, only: int | None = None) -> None:
        for number, expression in self.displays.items():
            if only in (None, number):
                try:
                    self.show_result(self.evaluate(expression), f"{number}: {expression} = ")
                except StoppedMeanwhile:
                    say(f"display {number} reached a breakpoint, so it has been removed")
                    del self.displays[number]
                    self.follow()
                    return
                except TorchdbgError as problem:
                    if only is not None:
                        error(str(problem))


def _where(frame: Frame) -> str:
    return f" at {render_stack.place(frame)}" if frame.file else f" ({render_stack.place(frame)})"
