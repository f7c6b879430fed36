"""Holding and running one process through gdb, and keeping our own stops out of sight."""

import contextlib
import os
import signal
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

from torchdbg import cancel
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.debugger import PAUSE_SIGNALS, Debugger, Halt, NativeFrame, Thread
from torchdbg.gdb.mi import GdbDied, GdbError
from torchdbg.process import ptrace
from torchdbg.session.loop import Loop
from torchdbg.stack.unwinder import Unwinder, enter

CONTINUE = "-exec-continue"
# A stepping command in progress. It yields MI commands, and is sent each halt that follows.
Plan = Generator[str, Halt, None]
# Returns whether it has sent the thread elsewhere for now, in which case the halt is not a stop.
Trap = Callable[[Halt], bool]

_PATIENCE = 2.0


class Owner(Protocol):
    def on_halt(self, halt: Halt, interrupted: bool) -> None:
        """Either keep the process held, or call `carry_on`."""

    def on_trouble(self, halt: Halt, error: TorchdbgError) -> None: ...

    def on_libraries(self) -> None: ...

    def before_lines(self) -> None:
        """gdb is about to read a library's debug info."""

    def on_native_end(self, record: dict[str, Any]) -> None:
        """The process has exited or run another program, or gdb has died."""


class Native:
    def __init__(self, pid: int, launched: bool, loop: Loop, owner: Owner) -> None:
        if obstacle := ptrace.obstacle(pid):
            raise TorchdbgError(obstacle)
        self.pid = pid
        self.debugger = Debugger()
        self.unwinder = Unwinder(self.debugger, pid, owner.before_lines)
        self._mi = self.debugger.mi
        self._loop = loop
        self._owner = owner
        self._traps: dict[int, Trap] = {}
        self._trap_places: dict[int, tuple[int, int | None]] = {}
        self._last_halts: dict[int, tuple[int, int]] = {}
        self._plan: tuple[Plan, Thread] | None = None
        # Threads that are away in the call stub. Their stacks cannot be walked meanwhile.
        self.diverted: set[int] = set()
        self._sent: set[str] = set()
        self._interrupting = False
        self._watching_libraries = False
        self._dispatching = False
        self._closed = False
        try:
            enter(self.debugger, pid)
            self._mi.stops.clear()
            self._mi.console("catch exec")
        except (GdbError, GdbDied) as error:
            self.debugger.close()
            raise TorchdbgError(ptrace.explain_refusal(pid, launched, str(error))) from error
        loop.watch(self._mi, self._on_readable)

    @property
    def stepping_thread(self) -> Thread | None:
        return self._plan[1] if self._plan else None

    # Running.

    def start(self, plan: Plan, thread: Thread) -> None:
        self._plan = plan, thread
        self._advance(lambda: next(plan))
        self._dispatch()

    @property
    def has_moved(self) -> bool:
        """Whether a command of the user's has let the held process run."""
        return self._mi.running or bool(self._mi.stops)

    def follow_user_command(self) -> None:
        self._dispatch()

    def abandon_plan(self) -> None:
        plan, self._plan = self._plan, None
        if plan and not plan[0].gi_running:  # type: ignore[attr-defined]
            plan[0].close()

    def carry_on(self, halt: Halt) -> None:
        """Go on as if the halt had not been."""
        if self._plan is None or self._plan[1].number in self.diverted:
            self.resume()
        elif unreported := self._unreported_trap(halt, self._plan[1]):
            self._owner.on_halt(self._without_our_reasons(unreported), interrupted=False)
        else:
            plan = self._plan[0]
            self._advance(lambda: plan.send(halt))

    def _unreported_trap(self, halt: Halt, stepped: Thread) -> Halt | None:
        """Another thread's halt can find the stepped one at a trap, which gdb would step over."""
        if halt.thread.number == stepped.number:
            return None
        top = self.unwinder.walk(stepped, 1)[0][0]
        # Other threads' halts can be waiting in gdb, so that this one has not moved at all.
        if self._last_halts.get(stepped.number) == (top.pc, top.sp):
            return None
        self._last_halts[stepped.number] = top.pc, top.sp
        return self.trap_at(stepped, top)

    def trap_at(self, thread: Thread, top: NativeFrame) -> Halt | None:
        """The halt that our traps would give the thread where it is."""
        numbers = tuple(
            number
            for number, (address, only) in self._trap_places.items()
            if address == top.pc and only in (None, thread.number)
        )
        return Halt("breakpoint-hit", None, thread, top, numbers, False, None) if numbers else None

    def resume(self, command: str = CONTINUE) -> None:
        try:
            self._mi.command(command)
        except GdbError as error:
            # A fatal signal given to one thread can end the process before gdb resumes the rest.
            if not _is_about_its_death(error):
                raise
            self._mi.stops.append({})
        self._dispatch()

    def _advance(self, step: Callable[[], str]) -> None:
        try:
            self.resume(step())
        except StopIteration:
            pass  # The plan has said how it ends: with a stop, or by resuming.
        except TorchdbgError:
            self.abandon_plan()
            raise

    # Stopping.

    def interrupt(self) -> None:
        self._interrupting = True
        self._pause()
        self._dispatch()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the process for a moment. Whatever stopped it is dealt with afterwards."""
        self._pause()
        if self._mi.stops and "thread-id" not in self._mi.stops[0]:
            self._dispatch()
            raise TorchdbgError(f"pid {self.pid} has ended")
        nested, self._dispatching = self._dispatching, True
        try:
            yield
        finally:
            self._dispatching = nested
            self._dispatch()

    def _pause(self) -> None:
        self._mi.read()
        # gdb's own interrupt is a SIGINT, which we could not tell from the script's.
        names = iter(PAUSE_SIGNALS)
        while self._mi.running:
            if name := next(names, None):
                self._sent.add(name)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.Signals[name])
            elif not self._interrupting:
                cancel.check()
            # The first signal does not arrive if every thread blocks it.
            self._mi.wait_for_stop(_PATIENCE)

    def _on_readable(self) -> None:
        try:
            self._mi.read()
            self._dispatch()
        except GdbDied:
            self._owner.on_native_end({"reason": "gdb-died"})

    def _dispatch(self) -> None:
        if self._dispatching:
            return
        self._dispatching = True
        try:
            while self._mi.stops and not self._closed:
                self._on_stop(self._mi.stops.popleft())
        finally:
            self._dispatching = False

    def _on_stop(self, record: dict[str, Any]) -> None:
        if record.get("reason") == "exec" or "thread-id" not in record:
            self._owner.on_native_end(record)
            return
        try:
            halt = self.debugger.halt(record)
        except GdbError as error:
            if not _is_about_its_death(error):
                raise
            self._owner.on_native_end({})
            return
        self._last_halts[halt.thread.number] = halt.top.pc, halt.top.sp
        interrupted, self._interrupting = self._interrupting, False
        try:
            self._owner.on_halt(self._without_our_reasons(halt), interrupted)
        except GdbDied:
            raise
        except TorchdbgError as error:
            # Nobody may be waiting for this error, and the process must not stay held unseen.
            self._owner.on_trouble(halt, error)

    def _without_our_reasons(self, halt: Halt) -> Halt:
        """Do what our own stops were for."""
        if halt.signal in self._sent:
            self._sent.discard(halt.signal)
            self._mi.console("queue-signal 0")
            halt = halt.without_signal()
        elif halt.signal == PAUSE_SIGNALS[0]:
            halt = halt.without_signal()  # It is the script's own, and goes on to it.
        if halt.reason == "solib-event":
            self._owner.on_libraries()
        return halt.without_breakpoints() if self.run_traps(halt) else halt

    def run_traps(self, halt: Halt) -> bool:
        """Until one sends the thread elsewhere. An earlier one may have removed a later."""
        for number in halt.breakpoints:
            # gdb also lists those at this address that are for other threads.
            is_for_it = self._trap_places.get(number, (0, 0))[1] in (None, halt.thread.number)
            if is_for_it and self._traps[number](halt):
                return True
        return False

    # Stops of our own. These need the process held.

    def add_traps(
        self, addresses: list[int], trap: Trap, thread: Thread | None = None
    ) -> list[int]:
        number = thread.number if thread else None
        made: list[int] = self.debugger.request("add_traps", addresses=addresses, thread=number)
        self._traps.update(dict.fromkeys(made, trap))
        self._trap_places.update(zip(made, ((each, number) for each in addresses), strict=True))
        return made

    def remove_traps(self, numbers: list[int]) -> None:
        if numbers:
            self.debugger.request("delete", numbers=numbers)
        while numbers:
            number = numbers.pop()
            del self._traps[number], self._trap_places[number]

    def watch_libraries(self, wanted: bool) -> None:
        if wanted != self._watching_libraries:
            self._mi.command(f"-gdb-set stop-on-solib-events {int(wanted)}")
            self._watching_libraries = wanted

    def close(self) -> None:
        """Detach. Every trap comes out, and the process runs on."""
        if not self._closed:
            self._closed = True
            self._plan = None
            self._loop.unwatch(self._mi)
            self.debugger.close()


def _is_about_its_death(error: GdbError) -> bool:
    signs = ("No such process", "is not being run", "thread has ended")
    return any(sign in str(error) for sign in signs)
