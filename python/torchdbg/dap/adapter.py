"""What the requests share: the session, and what the editor has been told of it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from torchdbg.dap.arguments import Arguments
from torchdbg.dap.breakpoints import EditorBreakpoints
from torchdbg.dap.connection import Connection
from torchdbg.dap.handles import Handles
from torchdbg.dap.progress import SESSION_WORK, Progress, is_progress
from torchdbg.dap.streams import ScriptStreams
from torchdbg.dap.wording import for_editor
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.threads import thread_names
from torchdbg.render.text import escaped
from torchdbg.render.values import ValueRenderer
from torchdbg.session.events import Ended, Evaluated, Event, Logged, Note, State, Stopped
from torchdbg.session.process import Process
from torchdbg.session.session import Session

# An editor shows many tensors unasked, so their size must not slow a step.
_MOST_SCANNED = 1 << 18


class NotStopped(TorchdbgError):
    def __init__(self, what: str = "the process") -> None:
        super().__init__(f"{what} is running; pause it first")


@dataclass(frozen=True)
class Client:
    first_line: int
    first_column: int
    has_terminal: bool
    takes_invalidation: bool


class Adapter:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.client: Client | None = None
        self.progress = Progress(connection, self.say)
        self.handles = Handles()
        self.breakpoints = EditorBreakpoints(self)
        self.streams: ScriptStreams | None = None
        # The stop of each process that the editor knows of.
        self.shown: dict[int, Stopped] = {}
        # The label of each child that it has been told of.
        self.children: dict[int, str] = {}
        # What the user has asked of each process, to be done once the breakpoints are compiled.
        self.postponed: dict[int, Callable[[], None]] = {}
        self.stops_on_entry = False
        self.has_begun = False
        self.is_announced = False
        self.is_configured = False
        self.ending: Ended | None = None
        self.is_done = False
        self._session: Session | None = None

    # The session.

    def open(self, interpreter: Interpreter) -> Session:
        self._session = Session(interpreter, self._on_event)
        return self._session

    @property
    def has_session(self) -> bool:
        return self._session is not None

    @property
    def session(self) -> Session:
        if self._session is None:
            state = "the process has ended" if self.has_begun else "send launch or attach first"
            raise UsageError(f"nothing is being debugged: {state}")
        return self._session

    def wake(self) -> None:
        """From any thread."""
        if session := self._session:
            session.loop.wake()

    def end(self) -> None:
        """Have the session closed once this turn is over."""
        if self._session and not self.ending:
            self.ending = Ended(self._session.main.pid, None)

    def close(self) -> None:
        """End what we started, or let go of what we did not."""
        self.breakpoints.close()
        session, self._session = self._session, None
        if session:
            session.close()
        if self.streams:
            self.streams.close()
        self.streams = None
        self.postponed.clear()
        self.shown.clear()

    # Processes and threads.

    @property
    def processes(self) -> list[Process]:
        return [each for each in self.session.processes.values() if each.state is not State.GONE]

    def owner(self, arguments: Arguments) -> tuple[Process, int]:
        """The thread that a request names, after its process."""
        tid = arguments.need("threadId", int)
        for process in self.processes:
            if tid in thread_names(process.pid):
                return process, tid
        raise UsageError(f"there is no thread {tid}")

    def stopped_owner(self, arguments: Arguments) -> tuple[Process, int]:
        process, tid = self.owner(arguments)
        if not process.is_stopped:
            raise NotStopped
        # Its frames would have changed by the time that their variables were read.
        if not process.holds(tid):
            raise NotStopped("that thread")
        return process, tid

    # Wording.

    def line_out(self, line: int) -> int:
        return line - 1 + (self.client.first_line if self.client else 1)

    def line_in(self, line: int) -> int:
        return line + 1 - (self.client.first_line if self.client else 1)

    @staticmethod
    def renderer(process: Process) -> ValueRenderer:
        return ValueRenderer(process.read, most_scanned=_MOST_SCANNED)

    def say(self, text: str, category: str = "console") -> None:
        if self.streams:
            self.streams.drain()
        self.connection.event("output", category=category, output=escaped(text) + "\n")

    def _on_event(self, event: Event) -> None:
        """This can come in the middle of a request, so stops are left to `stops.settle`."""
        match event:
            case Note(text) if is_progress(text):
                self.progress.show(SESSION_WORK, text)
            case Note(text):
                self.progress.end(SESSION_WORK)
                self.say(for_editor(text))
            case Logged(pid, number, values):
                renderer = self.renderer(self.session.processes[pid])
                self.breakpoints.log(
                    number, [for_editor(renderer.in_a_sentence(each)) for each in values]
                )
            case Evaluated(value, pid):
                with contextlib.suppress(KeyError):
                    text = self.renderer(self.session.processes[pid]).one_line(value)
                    self.say(f"The expression gave: {text}")
            case Ended(pid) if self._session and pid == self._session.main.pid:
                self.ending = event
