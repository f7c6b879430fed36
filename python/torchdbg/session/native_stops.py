"""A process's native stops: which of gdb's halts the user sees, and how they end."""

from __future__ import annotations

import contextlib
import signal
from typing import TYPE_CHECKING, Any

from torchdbg.agent.plumbing import AGENT
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import FATAL_SIGNALS, Halt, NativeFrame, Thread
from torchdbg.operators.calls import Activity
from torchdbg.process.threads import is_ending
from torchdbg.session.descent import Descent
from torchdbg.session.events import Logged, Reason, Returned, Stopped
from torchdbg.session.nan_stops import nan_at
from torchdbg.session.native import Native
from torchdbg.session.stepping import Stepper
from torchdbg.session.wakeup import Wakeup
from torchdbg.source import debug_info
from torchdbg.stack.operators import with_calls

if TYPE_CHECKING:
    from torchdbg.session.process import Process

_COMMAND_ENDED = ("end-stepping-range", "location-reached", "function-finished")


class NativeStops:
    """Lasts as long as one gdb does."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.native: Native | None = None
        self.stop: Stopped | None = None
        # During a stop, the thread that must find the agent ready when it returns to Python.
        self.thread: Thread | None = None
        self.descent = Descent(process)
        self._wakeup = Wakeup(process)
        self._catch_traps: list[int] = []
        self._paused_tid = process.pid
        self._follows_user = False
        # A fatal signal has come to our handler. On its way out it is raised again and again.
        self.is_doomed = False
        self._has_shown_crash = False

    @property
    def is_stepping(self) -> bool:
        return self.native is not None and self.native.stepping_thread is not None

    def attach(self, hold: bool) -> Native:
        process = self._process
        native = self.native = Native(process.pid, process.launched, process.context.loop, self)
        if hold:
            self._stop_in_paused_thread(Reason.ATTACH)
        else:
            native.resume()
        return native

    def close(self) -> None:
        if self.native:
            self.native.close()

    # Leaving a stop.

    def resume(self) -> None:
        assert self.thread is not None
        thread, self.thread, self.stop = self.thread, None, None
        self._run(thread)

    def _run(self, thread: Thread) -> None:
        native = self._process.native
        native.abandon_plan()
        native.remove_traps(self._catch_traps)
        self._wakeup.arm(thread)
        self._process.placement.overlays.load_if_at_entry(thread)
        native.resume()

    def step(self, mode: str, thread: Thread, frame: NativeFrame) -> None:
        process, native = self._process, self._process.native
        if process.agent is None and frame.line is None and mode not in ("out", "into"):
            raise TorchdbgError("there are no lines here. Use `finish`, or `break FILE.cpp:LINE`.")
        stepper = Stepper(process, thread, frame)
        if mode == "into":
            self.descent.begin(thread, frame)
        # An exception can carry the thread past the place where gdb waits for it.
        if not self._catch_traps:
            owners = native.unwinder.modules.named("libstdc++")
            catches = [native.unwinder.address_of(each, "__cxa_begin_catch") for each in owners]
            self._catch_traps = native.add_traps(catches, lambda _: False)
        self._wakeup.arm(thread)
        before = self.stop, self.thread
        self.stop = self.thread = None
        process.inspector.forget()
        try:
            native.start(stepper.finish() if mode == "out" else stepper.step(mode), thread)
        except TorchdbgError:
            self.stop, self.thread = before
            self.descent.end()
            raise

    def abandon_step(self) -> None:
        if self.native:
            self.native.abandon_plan()

    def step_to_python(self, thread: Thread, base: int, mode: str, result: Returned | None) -> None:
        """A step is leaving C++, past the frames whose stack lies below `base`."""
        process = self._process
        for frame in process.inspector.whole_stack(thread).frames:
            # One with no native frame lies past where the stack is cut short, as it is in MKL.
            is_outside = frame.native is None or frame.native.sp >= base - 1
            if process.agent and frame.is_python and is_outside and frame.fold != AGENT:
                process.agent.step(
                    mode, thread.ident, process.step_depth(mode, thread.ident, frame)
                )
                process.carried_result = result
                break
        else:
            if mode != "into":  # That one still stops at the next operator.
                process.note("no caller has lines to stop at, so the process runs on")
        self._run(thread)

    def follow_user_command(self) -> None:
        """After a `gdb` command such as stepi, the place where it ends is a stop."""
        if self.stop and self.native and self.native.has_moved:
            self.stop = self.thread = None
            self._follows_user = True
            self.native.follow_user_command()

    # Reaching one.

    def stop_at(self, reason: Reason, thread: Thread, top: NativeFrame, **facts: Any) -> None:
        process = self._process
        self.abandon_step()
        process.inspector.forget()
        watcher = process.placement.watcher
        calls = watcher.activity(thread.ident).calls
        frames = with_calls([process.native.unwinder.describe(top)], calls, watcher.is_stop(top.pc))
        facts["returned"] = process.inspector.if_still_true(facts.get("returned"))
        self.stop = Stopped(
            process.pid, reason, thread.tid, frames[0], calls=calls, doing=process.doing, **facts
        )
        self.thread, self._follows_user = thread, False
        process.carried_result = None
        process.arrive(self.stop)

    def interrupt(self, tid: int) -> None:
        self._paused_tid = tid
        self._process.native.interrupt()

    def _stop_in_paused_thread(self, reason: Reason) -> None:
        native = self._process.native
        thread = native.stepping_thread
        if thread is None:
            threads = native.debugger.threads()
            thread = next((each for each in threads if each.tid == self._paused_tid), threads[0])
        self.stop_at(reason, thread, native.unwinder.walk(thread, 1)[0][0])

    def on_halt(self, halt: Halt, interrupted: bool) -> None:
        process = self._process
        process.inspector.forget()
        activity = process.placement.watcher.event_at(halt)
        is_quiet = process.python_stops.is_working_quietly(halt.thread.tid)
        if is_quiet:
            # Or else the next operator would be blamed for what the user has written.
            process.placement.watches.hits(halt, activity)
        hits = () if is_quiet else self._count_and_log(halt, activity)
        if halt.signal in FATAL_SIGNALS and self.is_doomed and self._has_shown_crash:
            self.abandon_step()
            process.native.resume()
        elif halt.signal:
            self._has_shown_crash |= halt.signal in FATAL_SIGNALS
            self.stop_at(Reason.SIGNAL, halt.thread, halt.top, detail=halt.signal)
        elif not is_quiet and (
            raised := process.placement.throws.error_at(halt) or nan_at(activity)
        ):
            self.stop_at(Reason.EXCEPTION, halt.thread, halt.top, raised=raised)
        elif hits or halt.is_foreign:
            changes = tuple(process.placement.watches.changes)
            self.stop_at(
                Reason.BREAKPOINT, halt.thread, halt.top, breakpoints=hits, changes=changes
            )
        elif self._follows_user and halt.reason in _COMMAND_ENDED:
            self.stop_at(Reason.STEP, halt.thread, halt.top)
        elif interrupted:
            self._stop_in_paused_thread(Reason.INTERRUPT)
        elif not self.descent.on_halt(halt, activity):
            process.native.carry_on(halt)
        process.context.holds.note(process.pid)

    def _count_and_log(self, halt: Halt, activity: Activity) -> tuple[int, ...]:
        process, tid = self._process, halt.thread.tid
        hits, logging = process.breakpoints.count_hits(process.placement.hits(halt, activity))
        for each in logging:
            values = tuple(
                process.values.peek(text, tid, each.number) for text in each.logged or ()
            )
            process.context.emit(Logged(process.pid, each.number, values))
        return hits

    def on_trouble(self, halt: Halt, error: TorchdbgError) -> None:
        if not isinstance(error, Cancelled):
            if is_ending(self._process.pid):
                self.on_native_end({})
                return
            self._process.note(f"cannot go on: {error}")
        self.stop_at(Reason.INTERRUPT, halt.thread, halt.top)

    def on_libraries(self) -> None:
        self._process.placement.update_held()

    def before_lines(self) -> None:
        context = self._process.context
        with contextlib.suppress(TorchdbgError):  # The frames then name the files as they were.
            top = debug_info.built_in(context.torch())
            if top and top != (root := context.lines.workshop.tree.root):
                self._process.native.debugger.request("move_source", old=str(top), new=str(root))

    def on_native_end(self, record: dict[str, Any]) -> None:
        process, reason = self._process, record.get("reason")
        process.drop_gdb(has_same_program=reason != "exec")
        if reason == "gdb-died":
            process.note("gdb has ended unexpectedly, so C++ breakpoints are gone")
        elif reason == "exec" and process.is_main:
            process.note(f"pid {process.pid} now runs another program")
        if not process.launched:
            process.end(_exit_status(record))


def _exit_status(record: dict[str, Any]) -> int | None:
    if record.get("signal-name") in signal.Signals.__members__:
        return 128 + signal.Signals[record["signal-name"]]
    return int(record.get("exit-code", "0"), 8) if "exited" in record.get("reason", "") else None
