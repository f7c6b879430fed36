"""One debugged process: what state it is in, and the commands that change it."""

import re

from torchdbg.agent.recorder.record import NOBODY, Record
from torchdbg.errors import TorchdbgError
from torchdbg.process.core_file import require_live
from torchdbg.session.agent import Agent
from torchdbg.session.context import Context
from torchdbg.session.events import Ended, Note, Reason, Returned, State, Stopped
from torchdbg.session.inspector import Inspector
from torchdbg.session.native import Native
from torchdbg.session.native_stops import NativeStops
from torchdbg.session.placement import Placement
from torchdbg.session.python_stops import PythonStops
from torchdbg.session.values import Values
from torchdbg.stack.frames import Frame

# How long Ctrl-C waits for a Python line, where anything can be evaluated, before it uses gdb.
_PAUSE_GRACE = 0.3
# gdb's commands that would put another target in the place of a core.
_LEAVES_CORE = re.compile(r"(r|run?|starti?|at(tach)?|det(ach)?|core(-file)?|tar(get)?)\b")

NO_AGENT = (
    "this process has no agent, since torchdbg did not start it, so it cannot stop in Python. "
    "For that, use `torchdbg attach SCRIPT`."
)


class Process:
    """What it can do follows from what it has: an agent, a gdb, or both."""

    def __init__(self, pid: int, context: Context, is_main: bool, launched: bool) -> None:
        self.pid = pid
        self.is_main = is_main
        self.launched = launched
        self.context = context
        self.breakpoints = context.breakpoints
        self.settings = context.settings
        self.agent: Agent | None = None
        self.python_stops = PythonStops(self)
        # A C++ function's result, on its way to the Python stop that will show it.
        self.carried_result: Returned | None = None
        # The thread and depth of the Python frame from which `step` went down into a library.
        self._origin: tuple[int, int] | None = None
        # Why breakpoints were not in place when gdb left.
        self.unplaced: dict[int, str] = {}
        self._announced: Stopped | None = None
        self._gone = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.native_stops = NativeStops(self)
        self.placement = Placement(self)
        self.inspector = Inspector(self)
        self.values = Values(self, self.inspector)

    # Who it is. A process learns its role a little after it starts.

    @property
    def record(self) -> Record | None:
        return self.context.records.of(self.pid) if self.context.records else None

    @property
    def role(self) -> str:
        """Such as "worker 2" or "rank 1", if it has one."""
        record = self.record
        return (record.label if record else "") or (self.agent.helper if self.agent else "")

    @property
    def label(self) -> str:
        return self.role or ("main" if self.is_main else f"pid {self.pid}")

    @property
    def doing(self) -> str:
        return record.doing if (record := self.record) else ""

    @property
    def is_rank(self) -> bool:
        record = self.record
        return bool(record and record.is_rank and record.worker == NOBODY)

    @property
    def is_worker(self) -> bool:
        record = self.record
        return bool(record and record.worker != NOBODY)

    @property
    def is_chosen(self) -> bool:
        """Whether the breakpoints are for it."""
        return not self.settings.narrowing or self.settings.narrowing.admits(self.record)

    @property
    def stopped_descendants(self) -> list["Process"]:
        def descends(each: Process) -> bool:
            parent = self.context.processes.get(record.parent) if (record := each.record) else None
            return parent is not None and (parent is self or descends(parent))

        return [
            each for each in self.context.processes.values() if each.is_stopped and descends(each)
        ]

    # State.

    @property
    def state(self) -> State:
        if self._gone:
            return State.GONE
        if self.native_stops.stop:
            return State.NATIVE_STOP
        # One thread can be stepped in C++ while another is parked.
        if self.python_stops.stop and not self.native_stops.is_stepping:
            return State.PYTHON_STOP
        return State.RUNNING

    @property
    def is_stopped(self) -> bool:
        return self.state in (State.PYTHON_STOP, State.NATIVE_STOP)

    @property
    def is_stepping(self) -> bool:
        return self.native_stops.is_stepping or bool(self.agent and self.agent.step_mode)

    @property
    def stop(self) -> Stopped:
        stop = self.native_stops.stop or self.python_stops.stop
        if stop is None or not self.is_stopped:
            raise TorchdbgError(f"pid {self.pid} {'has ended' if self._gone else 'is running'}")
        return stop

    @property
    def native(self) -> Native:
        """gdb, which is attached when it is first needed."""
        if self._gone:
            raise TorchdbgError(f"pid {self.pid} has ended")
        return self.native_stops.native or self.native_stops.attach(hold=False)

    def read(self, address: int, size: int) -> bytes:
        return self.inspector.read(address, size)

    def note(self, text: str) -> None:
        self.context.emit(Note(text if self.is_main else f"[{self.label}] {text}"))

    def announce(self) -> None:
        """Tell of the present stop, once. It may be an outer one that has come back into view."""
        self.context.holds.note(self.pid)
        if not self.is_stopped:
            self._announced = None
        elif self.stop is not self._announced:
            self._announced = self.stop
            self.context.emit(self.stop)

    def arrive(self, stop: Stopped) -> None:
        """What follows any new stop."""
        if self.agent:
            self.agent.update(step=None)
        self.native_stops.descent.end()
        if stop.reason is not Reason.STEP:
            self._origin = None
        if not {each.number for each in self.breakpoints.all}.issuperset(stop.breakpoints):
            self.context.breakpoints_changed()  # A temporary one has gone.
        self.announce()

    # Commands.

    def resume(self) -> None:
        require_live(self.pid)
        is_native = self.stop is self.native_stops.stop
        self.inspector.forget()
        (self.native_stops if is_native else self.python_stops).resume()
        self.announce()

    def step(self, mode: str, tid: int, frame: Frame | None) -> None:
        """`mode` is over, into, until or out. With no frame, go to the script's first line."""
        require_live(self.pid)
        is_native = self.stop is self.native_stops.stop
        if self.stop.raised and self.stop.raised.frames:
            self.resume()  # Those frames have ended.
            return
        if frame and not frame.is_python and frame.native and is_native:
            self.native_stops.step(mode, self.inspector.thread(tid), frame.native)
            self.announce()
            return
        if self.agent is None:
            raise TorchdbgError(NO_AGENT)
        if frame and not frame.is_python:
            raise TorchdbgError("from a Python stop, choose a Python frame to step in")
        if mode == "out" and (frame is None or frame.depth <= 1):
            raise TorchdbgError("there is no caller to return to. `continue` runs to the end.")
        if is_native:
            self.native_stops.thread = self.inspector.thread(tid)
        ident = self.inspector.ident(tid)
        depth = self.step_depth(mode, ident, frame) if frame else 0
        self._origin = (ident, depth) if mode == "into" and frame else None
        if self._origin and self.agent.has_torch:
            self.native_stops.descent.begin_in_python(tid, ident)
        self.agent.step(mode if frame else "into", ident, depth)
        self.resume()

    def step_depth(self, mode: str, ident: int, frame: Frame) -> int:
        """Back from an operator in a library's Python, `step` goes on as it had begun."""
        if mode == "into" and self._origin and self.settings.skip_libraries:
            return min(frame.depth, self._origin[1]) if self._origin[0] == ident else frame.depth
        return frame.depth

    def holds(self, tid: int) -> bool:
        """A Python stop lets the other threads run."""
        return self.state is State.NATIVE_STOP or (self.is_stopped and self.stop.tid == tid)

    def interrupt(self, tid: int | None = None) -> None:
        """Stop in this thread, or else in the main one."""

        def settled() -> bool:
            return self.state is not State.RUNNING

        if tid and self.is_stopped and not self.holds(tid):
            self.native_stops.interrupt(tid)  # Only one thread can be parked.
            return
        ident = self.inspector.ident(tid) if tid and tid != self.pid and self.agent else None
        if self.agent and not settled() and not self.native_stops.is_stepping:
            self.python_stops.interrupt(ident)
            self.context.loop.run_until(settled, _PAUSE_GRACE)
        if not settled():
            self.native_stops.interrupt(tid or self.pid)

    def run_gdb_command(self, command: str, tid: int, index: int) -> str:
        if _LEAVES_CORE.match(command):
            require_live(self.pid)
        # A quick step's halt must wait until it is known to be the user's.
        with self.native.held():
            output = self.inspector.gdb_output(command, tid, index)
            self.native_stops.follow_user_command()
        self.announce()
        return output

    # Endings.

    def drop_gdb(self, has_same_program: bool = True) -> None:
        """Every trap comes out. Overlays stay."""
        if self.native_stops.native:
            reasons = {
                each.number: self.placement.why_not_placed(each) for each in self.breakpoints.all
            }
            self.unplaced = {number: reason for number, reason in reasons.items() if reason}
        if has_same_program:
            self.placement.watcher.dismiss(self.context.keeps_counting)
        self.native_stops.close()
        self.inspector.close()
        self._start_afresh()

    def drop_agent(self) -> None:
        self.agent = None
        self.python_stops.parked.clear()

    def release(self) -> None:
        """Let every stop go, and have no more."""
        self.drop_gdb()
        if self.agent:
            self.agent.update(breakpoints=[], catches=[], step=None, may_stop=False)
        while self.python_stops.parked:
            self.python_stops.resume()

    def end(self, status: int | None) -> None:
        if not self._gone:
            self.drop_agent()
            self.drop_gdb(has_same_program=False)
            self._gone = True
            self.context.holds.forget(self.pid)
            self.context.emit(Ended(self.pid, status))
