"""What the user is looking at, and how the session's events are shown to them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from torchdbg.cli import render_stack
from torchdbg.cli.announcement import Announcement, show_line
from torchdbg.cli.output import error, say, style, tick
from torchdbg.cli.render_source import source_lines
from torchdbg.cli.stop_queue import StopQueue
from torchdbg.errors import TorchdbgError
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.terminal import Terminal
from torchdbg.render import places
from torchdbg.render.values import ValueRenderer
from torchdbg.session.breakpoints import Line
from torchdbg.session.events import Ended, Evaluated, Event, Note, Reason, State, Stopped
from torchdbg.session.process import Process
from torchdbg.session.python_stops import StoppedMeanwhile
from torchdbg.session.session import Session
from torchdbg.session.values import Result
from torchdbg.stack.frames import Frame, Stack
from torchdbg.values.model import Value

_UNPLANNED = (Reason.ATTACH, Reason.INTERRUPT, Reason.SIGNAL)


class View:
    def __init__(self, interpreter: Interpreter, terminal: Terminal | None) -> None:
        self.session = Session(interpreter, self._on_event)
        self.stops = StopQueue(self.session)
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
        self._last_pid: int | None = None

    # The selection.

    @property
    def process(self) -> Process:
        process = self.session.processes.get(self.stop.pid) if self.stop else None
        if process is None or process.state is State.GONE:
            others = "" if self.is_done else ". `process` lists the others."
            raise TorchdbgError(f"the process has ended{others}")
        return process

    @property
    def pid(self) -> int:
        """Of the process that was shown last, or once that has ended, of the main one."""
        return (self.session.processes.get(self._last_pid or 0) or self.session.main).pid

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
        self.stops.resume_withdrawn()
        if self.is_done or any(each.stop is self.stop for each in self.session.stopped):
            return
        if stop := self.stops.next_to_show(self._last_pid):
            self.show_stop(stop)

    def await_step(self, process: Process) -> None:
        if not self.stops.await_step(process, self.tid):
            self._make_room()
            others = ", ".join(each.label for each in self.session.stopped)
            say(f"({process.label} is waiting, perhaps for {others}. Its step goes on meanwhile.)")

    def evaluate(self, expression: str) -> Result:
        with self.running():
            return self.process.values.evaluate(expression, self.tid, self.index)

    # Showing.

    def _make_room(self) -> None:
        if self.terminal:
            self.terminal.drain()
            if not self.terminal.at_line_start:
                self.terminal.at_line_start = True
                say()

    def _on_event(self, event: Event) -> None:
        if self.held_events is not None:
            if not isinstance(event, Ended) or event.pid in (self.session.main.pid, self._last_pid):
                self.held_events.append(event)
            return
        match event:
            case Note(text):
                self._make_room()
                say(text)
                if text.endswith(" ..."):
                    tick()
            case Evaluated(value, pid) if pid in self.session.processes:
                self._make_room()
                lines = ValueRenderer(self.session.processes[pid].read).lines(value)
                say("The expression gave: ", "\n".join(lines))
            case Ended(pid, status) if pid == self.session.main.pid:
                self.exit_status, self.is_done = status, True
            case Stopped():
                self.stop = None if event is self.stop else self.stop

    def release_events(self) -> None:
        events, self.held_events = self.held_events or [], None
        for event in events:
            self._on_event(event)
        if any(each.stop is self.stop for each in self.session.stopped):
            self._mention_waiting()
        elif not self.is_done and any(
            isinstance(each, Ended) and each.pid == self._last_pid for each in events
        ):
            say(f"pid {self._last_pid} has ended during its stop")

    def _mention_waiting(self) -> None:
        if labels := [each.label for each in self.stops.newly_waiting()]:
            text = f"(Also stopped: {', '.join(labels)}. `continue` or `process` goes there.)"
            say(style(text, dim=True))

    def show_stop(self, stop: Stopped, anew: bool = False) -> None:
        self._make_room()
        self.stop = stop
        self.stops.seen.add(stop)
        has_switched, self._last_pid = self._last_pid not in (None, stop.pid), stop.pid
        self.select(stop.tid, 0)
        if stop.frame is None:
            return
        if stop.frame.line is None and stop.reason in _UNPLANNED:
            self.select(stop.tid)
        place = stop.tid, stop.frame.function
        moved, self._last_place = place != self._last_place, place
        Announcement(self, stop, stop.frame, has_switched).show(moved or anew)
        self.show_displays()
        self._mention_waiting()

    def show_frame(self) -> None:
        if not self.stack.frames:
            raise TorchdbgError("there are no frames yet. `step` goes to the script's first line.")
        frame = self.stack.frames[self.index]
        say(*render_stack.frame_line(render_stack.labels(self.stack)[self.index], frame))
        show_line(frame.file, frame.line)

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
            say(style(f"(from {home.function} at {places.place(home)})", dim=True))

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
