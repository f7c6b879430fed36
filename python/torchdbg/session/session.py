"""A debug session: its processes and breakpoints. Front ends drive this, and nothing below it."""

import contextlib
import dataclasses
import functools
import os
import signal
from pathlib import Path
from typing import Any, BinaryIO

from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.mi import find_gdb
from torchdbg.process import ptrace
from torchdbg.process.channel import Channel, Connection, Message
from torchdbg.process.core_file import require_live
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Launch, Script, Streams
from torchdbg.process.memory import Modules
from torchdbg.process.records import Records
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.agent import Agent
from torchdbg.session.breakpoints import Breakpoint, Elements, HitRule, PythonLine, Target
from torchdbg.session.context import Context, Interruptible
from torchdbg.session.crashes import Crashes
from torchdbg.session.events import Ended, Event, Listener, Note, State
from torchdbg.session.explainer import Explainer
from torchdbg.session.lines import Lines
from torchdbg.session.locations import Location
from torchdbg.session.process import NO_AGENT, Process
from torchdbg.session.resolver import Resolver, check_condition
from torchdbg.session.watches import elements_of
from torchdbg.values.model import Value

# How long a running child gets to take in new Python breakpoints. C++ may be keeping its GIL.
_CATCHING_UP = 2.0


class Session:
    """Commands that let a process run return at once. Events come while `loop` runs."""

    main: Process
    resolver: Resolver

    def __init__(self, interpreter: Interpreter, listener: Listener) -> None:
        machine.require_supported()
        self.processes: dict[int, Process] = {}
        self.context = Context(
            interpreter, self._emit, lambda: self.torch, self._update_all, self.processes
        )
        self._listener = listener
        self.explainer = Explainer(self.context)
        self.loop = self.context.loop
        self.breakpoints = self.context.breakpoints
        self.settings = self.context.settings
        self.script: Script | None = None
        self._pid = 0
        self._channel: Channel | None = None
        self._crashes: Crashes | None = None
        self._launch: Launch | None = None
        self._connections: set[Connection] = set()
        self._said: set[str] = set()

    @functools.cached_property
    def torch(self) -> TorchInstall:
        """The one that the process has loaded, or else the one that it would."""
        interpreter = self.context.interpreter
        if self.script is None:
            for module in Modules(self._pid).named("_C."):
                if module.path.parent.name == "torch":
                    return TorchInstall(module.path.parent, interpreter)
        return TorchInstall.of(interpreter)

    # Starting and ending.

    def launch(self, script: Script, streams: Streams, source: Path | None, use_gdb: bool) -> None:
        """Start the script, and wait until it is paused before its first line.

        Without `use_gdb` it is left for another debugger, and any of this user's may attach.
        """
        script.check()
        if use_gdb:
            find_gdb()
        self.script = script
        self.settings.uses_gdb = use_gdb
        _ = self.torch  # Refuse now if there is none.
        self._prepare(source, script.training_script or script.path)
        records = self.context.records = Records()
        channel = self._channel = Channel(records.folder)
        if use_gdb:
            self._crashes = Crashes(records, self.processes)
            self.loop.watch(self._crashes, self._crashes.on_readable)
        records.add_part("core", channel=str(channel.path))
        self.context.folder = records.folder
        self.explainer.open_tally(records.folder)
        launch = self._launch = Launch(self.context.interpreter, script, streams, records)
        self.main = self._add_process(launch.pid, is_main=True)
        self.loop.watch(channel, functools.partial(self._on_connection, channel))
        self.loop.watch(launch, functools.partial(self._on_script_end, launch))
        self.context.wait(lambda: self.main.state is not State.RUNNING, _Signaller(launch))
        if self.main.state is State.GONE:
            raise TorchdbgError(
                f"{self.context.interpreter.path} ended without starting torchdbg's agent. "
                "If it is a wrapper, give the real interpreter with --python."
            )
        if use_gdb:
            self.main.native_stops.attach(hold=False)
        elif not self.context.trace_limit:
            self.main.python_stops.ask("admit", pid=-1)

    def trace(self, script: Script, streams: Streams, source: Path | None, limit: int) -> BinaryIO:
        """Let the script run with no stops. Its processes add their calls to the returned file."""
        self.script, self.context.trace_limit = script, limit
        _ = self.context.probed  # Refuse now if it cannot be watched.
        self.launch(script, streams, source, use_gdb=False)
        assert self.context.folder is not None
        (self.context.folder / "trace").touch()
        records = (self.context.folder / "trace").open("rb")
        self.release()
        return records

    def attach(self, pid: int, source: Path | None) -> None:
        """Stop a process that is already running."""
        self._pid = pid
        self._prepare(source, None)
        self.main = self._add_process(pid, is_main=True)
        self.main.native_stops.attach(hold=True)

    def _prepare(self, source: Path | None, script: Path | None) -> None:
        self.context.lines = Lines(lambda: self.torch, source, self._note)
        self.resolver = Resolver(self.context, script)

    def stop_admitting_tracers(self) -> None:
        if self.main.agent:
            self.main.agent.request("admit", lambda _: None, pid=0)

    def release(self) -> None:
        """Let everything run on, with no more stops."""
        self.settings.stops = False
        self.settings.catches = frozenset()
        wanted = self.explainer.remember_unhit() or self.context.trace_limit
        self.context.keeps_counting = bool(wanted) and self.was_launched
        for process in list(self.processes.values()):
            process.release()
        for each in self.breakpoints.all:
            self.breakpoints.remove(each.number)

    def pass_on_ctrl_c(self) -> None:
        if self._launch:
            _Signaller(self._launch).interrupt()

    def wait(self, latest: Process | None = None) -> None:
        """Until a process stops or the main one ends. Once released, Ctrl-C is the script's."""
        target: Interruptible = _Foremost(self, latest)
        if self._launch and not self.settings.stops:
            target = _Signaller(self._launch)
        self.context.wait(lambda: self.stopped or self.main.state is State.GONE, target)

    @property
    def stopped(self) -> list[Process]:
        """In the order in which they stopped."""
        found = [each for each in self.processes.values() if each.is_stopped]
        return sorted(found, key=lambda each: each.stop.when)

    @property
    def was_launched(self) -> bool:
        return self._launch is not None

    def close(self) -> None:
        """End the tree that we started, if it is still running, or detach from a stranger."""
        if self._launch:
            self._launch.close()
            for process in self.stopped if self._launch.exit_status is None else ():
                # gdb's leaving would let it run on until the guardian came to it.
                if process.state is State.NATIVE_STOP and not process.is_main:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, signal.SIGKILL)
            # While gdb traces the script, only gdb can collect it.
            self.loop.unwatch(self._launch)
        for process in self.processes.values():
            process.drop_gdb()
        # Another's debugger may not collect it until its user's next command.
        if self._launch and not ptrace.tracer_of(self._launch.pid):
            self._launch.wait()
        for connection in self._connections:
            connection.close()
        if self._crashes:
            self._crashes.close()
        if self._channel:
            self._channel.close()
        if self.context.records:
            self.context.records.close()
        self.explainer.close()
        self.loop.close()

    # Breakpoints.

    def add_breakpoint(
        self,
        location: Location,
        temporary: bool = False,
        rule: HitRule | None = None,
        logged: tuple[str, ...] | None = None,
        pid: int | None = None,
    ) -> Breakpoint:
        """`pid` is the process whose libraries are searched, if not the main one."""
        require_live(self.main.pid)
        if self.main.state is State.GONE:
            raise TorchdbgError(f"pid {self.main.pid} has ended")
        if self.main.agent is None and (location.file or "").endswith(".py"):
            raise TorchdbgError(NO_AGENT)
        target = self.resolver.resolve(location, pid or self.main.pid)
        if self.main.agent is None and isinstance(target, PythonLine):
            raise TorchdbgError(NO_AGENT)
        check_condition(target, location.condition, self.context)
        return self._add(
            target, condition=location.condition, temporary=temporary, rule=rule, logged=logged
        )

    def add_watch(self, expression: str, value: Value, pid: int) -> Breakpoint:
        """`value` is what the expression gave in that process, which alone is watched."""
        require_live(self.main.pid)
        return self._add(elements_of(expression, value, pid))

    def _add(self, target: Target, **how: Any) -> Breakpoint:
        made = self.breakpoints.add(target, **how)
        self.explainer.note_new(made, self.main)
        try:
            self.update_breakpoints()
        except TorchdbgError:
            self.breakpoints.remove(made.number)
            with contextlib.suppress(TorchdbgError):
                self.update_breakpoints()
            raise
        return made

    def set_condition(self, number: int, condition: str | None) -> None:
        changed = self.breakpoints.get(number)
        check_condition(changed.target, condition, self.context)
        changed.condition = condition
        self.update_breakpoints()

    def update_breakpoints(self) -> None:
        """Call after changing `breakpoints` or `settings`."""
        self._update_all()
        # Or else a worker could be given its next batch before it has heard of a breakpoint.
        self.loop.run_until(lambda: not any(map(_lags, self.processes.values())), _CATCHING_UP)

    def _update_all(self) -> None:
        for process in list(self.processes.values()):
            if process.state is not State.GONE:
                process.placement.update()

    # Events from below.

    def _emit(self, event: Event) -> None:
        if isinstance(event, Ended) and event.pid == self.main.pid:
            for text in self.explainer.at_exit(self.main):
                self._listener(Note(text))
        self._listener(event)

    def _note(self, text: str) -> None:
        self.context.emit(Note(text))

    def _add_process(self, pid: int, is_main: bool) -> Process:
        process = self.processes[pid] = Process(pid, self.context, is_main, self.was_launched)
        return process

    def _on_script_end(self, launch: Launch) -> None:
        self.loop.unwatch(launch)
        self.main.end(launch.collect())

    def _on_connection(self, channel: Channel) -> None:
        if connection := channel.accept():
            self._connections.add(connection)
            self.loop.watch(connection, functools.partial(self._on_messages, connection))

    def _on_messages(self, connection: Connection) -> None:
        connection.receive()
        # A handler may run the loop and come back here, so messages are taken one at a time.
        while connection.inbox:
            message = connection.inbox.popleft()
            process = self.processes.get(connection.pid)
            if message["type"] == "hello":
                process = process or self._add_process(connection.pid, is_main=False)
                process.drop_agent()
                process.agent = Agent(connection, message)
            elif process and process.agent and process.agent.connection is connection:
                self._on_message(process, message)
        if connection.has_ended and connection in self._connections:
            self._on_disconnect(connection)

    def _on_message(self, process: Process, message: Message) -> None:
        if message["type"] == "question":
            among = [each for each in self.processes.values() if message["pid"] in (None, each.pid)]
            is_held = self.context.holds.answer(process, among, message["since"])
            assert process.agent is not None
            process.agent.connection.send({"type": "answer", "id": message["id"], "yes": is_held})
        elif message["type"] != "note":
            process.python_stops.on_message(message)
        elif message["text"] not in self._said:
            self._said.add(message["text"])
            self._note(message["text"])

    def _on_disconnect(self, connection: Connection) -> None:
        self.loop.unwatch(connection)
        self._connections.discard(connection)
        connection.close()
        process = self.processes.get(connection.pid)
        if process and process.agent and process.agent.connection is connection:
            process.drop_agent()
            if not process.is_main:
                self._on_child_end(process)

    def _on_child_end(self, process: Process) -> None:
        self.processes.pop(process.pid).end(None)
        for each in self.breakpoints.all:
            if isinstance(each.target, Elements) and each.target.pid == process.pid:
                self.breakpoints.remove(each.number)
                self._note(f"watch {each.number} has ended with {process.label}")


def _lags(process: Process) -> bool:
    is_free = not process.is_main and process.state is State.RUNNING
    return is_free and process.agent is not None and process.agent.is_behind


@dataclasses.dataclass
class _Foremost:
    """Interrupts the process that does the training, which under a launcher is a rank."""

    session: Session
    latest: Process | None

    def interrupt(self) -> None:
        ranks = [each for each in self.session.processes.values() if each.is_rank]
        ranks.sort(key=lambda each: (each is not self.latest, not each.is_chosen, each.label))
        try:
            (ranks[0] if ranks else self.session.main).interrupt()
        except TorchdbgError:
            if not ranks:
                raise
            self.session.main.interrupt()  # That rank has just ended.


@dataclasses.dataclass
class _Signaller:
    """Passes Ctrl-C on to the script, as its terminal would."""

    launch: Launch

    def interrupt(self) -> None:
        self.launch.signal_group(signal.SIGINT)
