"""One debugged process: what state it is in, and how it gets to the next."""

import dataclasses
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.gdb.debugger import Halt, NativeFrame, Thread
from torchdbg.process.channel import Message
from torchdbg.session.agent import Agent
from torchdbg.session.context import Context
from torchdbg.session.events import Ended, Note, Reason, State, Stopped
from torchdbg.session.inspector import Inspector
from torchdbg.session.native import Native
from torchdbg.session.placement import Placement
from torchdbg.session.stepping import Stepper
from torchdbg.session.wakeup import Wakeup
from torchdbg.stack.frames import Frame
from torchdbg.values.model import Value

# How long Ctrl-C waits for a Python line, where anything can be evaluated, before it uses gdb.
_PAUSE_GRACE = 0.3

NO_AGENT = (
    "this process has no agent, since torchdbg did not start it, so it cannot stop in Python. "
    "For that, use `torchdbg attach SCRIPT`."
)


class StoppedMeanwhile(TorchdbgError):
    def __init__(self) -> None:
        super().__init__("the process stopped on the way; `continue` lets it finish")


@dataclass
class Parked:
    """A Python stop. They nest, since an evaluation can reach a breakpoint."""

    stop: Stopped
    thread: int
    is_hidden: bool = False
    is_working: bool = False


class Process:
    """What it can do follows from what it has: an agent, a gdb, or both."""

    def __init__(self, pid: int, context: Context, is_main: bool, launched: bool) -> None:
        self.pid = pid
        self.is_main = is_main
        self.context = context
        self.breakpoints = context.breakpoints
        self.settings = context.settings
        self.agent: Agent | None = None
        self.parked: list[Parked] = []
        self._launched = launched
        self._native: Native | None = None
        self._native_stop: tuple[Stopped, Thread] | None = None
        self._announced: Stopped | None = None
        self._carried_result: Value | None = None
        self._main_thread = 0
        self._gone = False
        self._forget_native()

    def _forget_native(self) -> None:
        self._native = None
        self._native_stop = None
        self._catch_traps: list[int] = []
        self.placement = Placement(self)
        self.inspector = Inspector(self)
        self._wakeup = Wakeup(self)

    # State.

    @property
    def state(self) -> State:
        if self._gone:
            return State.GONE
        if self._native_stop:
            return State.NATIVE_STOP
        stepping = self._native is not None and self._native.stepping_thread
        if self.is_parked and not stepping and not self.parked[-1].is_hidden:
            return State.PYTHON_STOP
        return State.RUNNING

    @property
    def is_parked(self) -> bool:
        """Whether the agent can take a request now."""
        return bool(self.parked) and not self.parked[-1].is_working and not self._native_stop

    @property
    def stop(self) -> Stopped:
        if self._native_stop:
            return self._native_stop[0]
        if self.state is not State.PYTHON_STOP:
            raise TorchdbgError(f"pid {self.pid} {'has ended' if self._gone else 'is running'}")
        return self.parked[-1].stop

    @property
    def stopped_thread(self) -> Thread | None:
        """In a native stop, the thread that stopped."""
        return self._native_stop[1] if self._native_stop else None

    @property
    def has_native(self) -> bool:
        return self._native is not None

    @property
    def native(self) -> Native:
        """gdb, which is attached when it is first needed."""
        return self._native or self.attach(hold=False)

    def attach(self, hold: bool) -> Native:
        if self._gone:
            raise TorchdbgError(f"pid {self.pid} has ended")
        native = self._native = Native(self.pid, self._launched, self.context.loop, self)
        if hold:
            self._stop_in_main_thread(Reason.ATTACH)
        else:
            native.resume()
        return native

    def read(self, address: int, size: int) -> bytes:
        return self.inspector.read(address, size)

    def note(self, text: str) -> None:
        self.context.emit(Note(text))

    def _announce(self) -> None:
        stopped = self.state in (State.PYTHON_STOP, State.NATIVE_STOP)
        if stopped and self.stop is not self._announced:
            self._announced = self.stop
            self.context.emit(self.stop)

    # Commands.

    def resume(self) -> None:
        stop = self.stop
        self._announced = None
        self.inspector.forget()
        if self._native_stop:
            thread, self._native_stop = self._native_stop[1], None
            self._run_natively(thread)
        else:
            assert self.agent and self.parked.pop().stop is stop
            self.agent.send("resume")
        self._announce()

    def step(self, mode: str, tid: int, frame: Frame | None) -> None:
        """`mode` is over, into, until or out. With no frame, go to the script's first line."""
        if frame and not frame.is_python and frame.native and self._native_stop:
            self._step_natively(mode, self.inspector.thread(tid), frame.native)
            return
        if self.agent is None:
            raise TorchdbgError(NO_AGENT)
        if frame and not frame.is_python:
            raise TorchdbgError("from a Python stop, choose a Python frame to step in")
        if mode == "out" and (frame is None or frame.depth <= 1):
            raise TorchdbgError("there is no caller to return to. `continue` runs to the end.")
        if self._native_stop:
            thread = self.inspector.thread(tid)
            self._native_stop = self._native_stop[0], thread
            ident = thread.ident
        else:
            here = tid == self.stop.tid
            ident = self.parked[-1].thread if here else self.inspector.thread(tid).ident
        self.agent.step(mode if frame else "into", ident, frame.depth if frame else 0)
        self.resume()

    def interrupt(self) -> None:
        def stopped() -> bool:
            return self.state is not State.RUNNING

        if self.agent and not stopped() and not (self._native and self._native.stepping_thread):
            if self.parked and self.parked[-1].is_working:
                self.agent.send("interrupt")
            else:
                self.agent.step("pause", self._main_thread, 0)
            self.context.loop.run_until(stopped, _PAUSE_GRACE)
        if not stopped():
            self.native.interrupt()

    def run_gdb_command(self, command: str, tid: int, index: int) -> str:
        output = self.inspector.gdb_output(command, tid, index)
        if self._native_stop and self.native.has_moved:
            # Such as stepi. Wherever it ends is a stop.
            self._native_stop = self._announced = None
            self.native.follow_user_command()
        return output

    def release(self) -> None:
        """Take gdb out and let every stop go. Overlays stay."""
        if self._native:
            self._native.close()
        self.inspector.close()
        self._forget_native()
        if self.agent:
            self.agent.update(breakpoints=[], step=None)
            while self.parked:
                self.parked.pop()
                self.agent.send("resume")

    def end(self, status: int | None) -> None:
        if not self._gone:
            self.agent = None
            self.parked.clear()
            self.release()
            self._gone = True
            self.context.emit(Ended(self.pid, status))

    # The agent.

    def ask_agent(
        self, kind: str, late: Callable[[Message], None] | None = None, **fields: Any
    ) -> Any:
        """Have the parked thread do something. If it stops on the way, `late` gets the reply."""
        if self.agent is None or not self.is_parked:
            raise TorchdbgError("that needs a Python stop")
        parked, replies, waiting = self.parked[-1], [], True

        def on_reply(reply: Message) -> None:
            parked.is_working = False
            replies.append(reply)
            if not waiting:
                if self.agent:
                    self.agent.update(step=None)
                if late:
                    late(reply)
                self._announce()

        parked.is_working = True
        self.agent.request(kind, on_reply, **fields)
        try:
            self.context.wait(lambda: replies or self.state is not State.RUNNING, self)
        finally:
            waiting = False
        if not replies:
            raise TorchdbgError(f"pid {self.pid} has ended") if self._gone else StoppedMeanwhile()
        if "error" in replies[0]:
            raise TorchdbgError(replies[0]["error"])
        return replies[0]["value"]

    def on_agent_message(self, message: Message) -> None:
        assert self.agent is not None
        if message["type"] != "stop":
            self.agent.take(message)
        elif message["reason"] in ("start", "torch"):
            self._on_milestone(message)
        else:
            self._on_python_stop(message)

    def _on_milestone(self, message: Message) -> None:
        """The process has started, or has loaded torch: a time to place breakpoints."""
        assert self.agent is not None
        agent, starting = self.agent, message["reason"] == "start"
        stop = Stopped(self.pid, Reason.START, message["tid"], None)
        parked = Parked(stop, message["thread"], is_hidden=True)
        self.parked.append(parked)
        first = starting and not self._main_thread
        if starting:
            self._main_thread = message["thread"]
        else:
            agent.has_torch = True
        try:
            if starting and self.settings.takes_over_pdb:
                agent.request("take_pdb", lambda _: None)
            if starting and self.is_main and not first and self.settings.stops:
                self.attach(hold=False)  # It has run another Python in its place.
            if self.settings.stops:
                self.placement.update()
        except TorchdbgError as error:
            self.note(str(error))
        if first and self.is_main:
            parked.is_hidden = False
            self._announce()
        elif parked in self.parked:
            self.parked.remove(parked)
            agent.send("resume")

    def _on_python_stop(self, message: Message) -> None:
        assert self.agent is not None
        for error in message.get("errors", ()):
            self.note(error)
        hits = self.breakpoints.count_hits(message.get("breakpoints", []))
        mode = self.agent.step_mode
        # The step may have been called off while this message was on its way.
        stepped = (
            message["reason"] == "step" and mode and message["serial"] >= self.agent.step_serial
        )
        if not self.settings.stops or not (hits or stepped or message["reason"] == "call"):
            self.agent.send("resume")
            return
        reason = Reason.INTERRUPT if mode == "pause" else Reason.STEP
        reason = Reason.BREAKPOINT if hits else reason if stepped else Reason.CALL
        returned, self._carried_result = self._carried_result, None
        self.inspector.forget()
        frame = Frame(is_python=True, **message["frame"])
        stop = Stopped(self.pid, reason, message["tid"], frame, hits, message.get("detail"))
        parked = Parked(stop, message["thread"])
        self.parked.append(parked)
        if message.get("returned"):
            returned = self.inspector.decode(message["returned"])
        parked.stop = dataclasses.replace(stop, returned=returned if stepped else None)
        self.agent.update(step=None)
        self._after_hits(hits)
        self._announce()

    def _after_hits(self, hits: tuple[int, ...]) -> None:
        if not {each.number for each in self.breakpoints.all}.issuperset(hits):
            self.context.breakpoints_changed()  # A temporary one has gone.

    def on_agent_gone(self) -> None:
        self.agent = None
        self.parked.clear()

    # gdb.

    def _step_natively(self, mode: str, thread: Thread, frame: NativeFrame) -> None:
        if self.agent is None and frame.line is None and mode != "out":
            raise TorchdbgError(
                "this function has no lines. Use `finish`, or `break FILE.cpp:LINE`."
            )
        native = self.native
        stepper = Stepper(self, thread, frame)
        # An exception can carry the thread past the place where gdb waits for it.
        if not self._catch_traps:
            owners = native.unwinder.modules.named("libstdc++")
            catches = [native.unwinder.address_of(each, "__cxa_begin_catch") for each in owners]
            self._catch_traps = native.add_traps(catches, lambda _: False)
        self._wakeup.arm(thread)
        before, self._native_stop, self._announced = self._native_stop, None, None
        self.inspector.forget()
        try:
            native.start(stepper.finish() if mode == "out" else stepper.step(mode), thread)
        except TorchdbgError:
            self._native_stop = before
            self._announced = before[0] if before else None
            raise

    def _run_natively(self, thread: Thread) -> None:
        self.native.abandon_plan()
        self.native.remove_traps(self._catch_traps)
        self._wakeup.arm(thread)
        self.native.resume()

    def step_back_to_python(
        self, thread: Thread, base: int, mode: str, result: Value | None
    ) -> None:
        """A native step is leaving C++, past the frames whose stack lies below `base`."""
        frames = self.inspector.whole_stack(thread).frames
        callers = (each for each in frames if each.is_python and each.native)
        caller = next(
            (each for each in callers if each.native and each.native.sp >= base - 1), None
        )
        if self.agent and caller:
            self.agent.step(mode, thread.ident, caller.depth)
            self._carried_result = result
        else:
            self.note("no caller has lines to stop at, so the process runs on")
        self._run_natively(thread)

    def stop_natively(self, reason: Reason, thread: Thread, top: NativeFrame, **facts: Any) -> None:
        self.native.abandon_plan()
        self.inspector.forget()
        frame = self.native.unwinder.describe(top)
        self._native_stop = Stopped(self.pid, reason, thread.tid, frame, **facts), thread
        self._carried_result = None
        if self.agent:
            self.agent.update(step=None)
        self._after_hits(facts.get("breakpoints", ()))
        self._announce()

    def _stop_in_main_thread(self, reason: Reason) -> None:
        thread = self.native.stepping_thread
        if thread is None:
            threads = self.native.debugger.threads()
            thread = next((each for each in threads if each.tid == self.pid), threads[0])
        self.stop_natively(reason, thread, self.native.unwinder.walk(thread, 1)[0][0])

    def on_halt(self, halt: Halt, interrupted: bool) -> None:
        self.inspector.forget()
        ours = self.placement.hits(halt)
        if halt.signal:
            self.stop_natively(Reason.SIGNAL, halt.thread, halt.top, detail=halt.signal)
        elif ours or halt.is_foreign:
            hits = self.breakpoints.count_hits(ours)
            self.stop_natively(Reason.BREAKPOINT, halt.thread, halt.top, breakpoints=hits)
        elif interrupted:
            self._stop_in_main_thread(Reason.INTERRUPT)
        else:
            self.native.carry_on(halt)

    def on_trouble(self, halt: Halt, error: TorchdbgError) -> None:
        self.note(f"cannot go on: {error}")
        self.stop_natively(Reason.INTERRUPT, halt.thread, halt.top)

    def on_libraries(self) -> None:
        self.placement.update_held()

    def on_native_end(self, record: dict[str, Any]) -> None:
        reason = record.get("reason")
        if self._native:
            self._native.close()
        self.inspector.close()
        self._forget_native()
        if reason == "gdb-died":
            self.note("gdb has ended unexpectedly, so C++ breakpoints are gone")
        elif reason == "exec":
            self.note(f"pid {self.pid} now runs another program")
        if not self._launched:
            self.end(_exit_status(record))


def _exit_status(record: dict[str, Any]) -> int | None:
    if record.get("signal-name") in signal.Signals.__members__:
        return 128 + signal.Signals[record["signal-name"]]
    return int(record.get("exit-code", "0"), 8) if "exited" in record.get("reason", "") else None
