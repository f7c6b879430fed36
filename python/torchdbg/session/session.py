"""A debug session: its processes and breakpoints. Front ends drive this, and nothing below it."""

import dataclasses
import functools
import signal
from pathlib import Path

from torchdbg import machine
from torchdbg.errors import TorchdbgError
from torchdbg.gdb.mi import find_gdb
from torchdbg.process.channel import Channel, Connection
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.launch import Launch, Script, Streams
from torchdbg.process.memory import Modules
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.agent import Agent
from torchdbg.session.breakpoints import Breakpoint, PythonLine
from torchdbg.session.context import Context
from torchdbg.session.events import Listener, Note, State
from torchdbg.session.locations import Location
from torchdbg.session.process import NO_AGENT, Process
from torchdbg.session.resolver import Resolver, check_condition


class Session:
    """Commands that let a process run return at once. Events come while `loop` runs."""

    main: Process
    resolver: Resolver

    def __init__(self, interpreter: Interpreter, listener: Listener) -> None:
        machine.require_supported()
        self.context = Context(interpreter, listener, lambda: self.torch, self.update_breakpoints)
        self.loop = self.context.loop
        self.breakpoints = self.context.breakpoints
        self.settings = self.context.settings
        self.processes: dict[int, Process] = {}
        self.script: Script | None = None
        self._channel: Channel | None = None
        self._launch: Launch | None = None
        self._connections: set[Connection] = set()

    @functools.cached_property
    def torch(self) -> TorchInstall:
        """The one that the process has loaded, or else the one that it would."""
        interpreter = self.context.interpreter
        if self.script is None:
            for module in Modules(self.main.pid).named("_C."):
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
        self.settings.takes_over_pdb = use_gdb
        _ = self.torch  # Refuse now if there is none.
        self.resolver = Resolver(lambda: self.torch, source, script.path, self._note)
        channel = self._channel = Channel()
        launch = self._launch = Launch(self.context.interpreter, script, streams, channel)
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
        else:
            self.main.python_stops.ask("admit", pid=-1)

    def attach(self, pid: int, source: Path | None) -> None:
        """Stop a process that is already running."""
        self.main = self._add_process(pid, is_main=True)
        self.resolver = Resolver(lambda: self.torch, source, None, self._note)
        self.main.native_stops.attach(hold=True)

    def stop_admitting_tracers(self) -> None:
        if self.main.agent:
            self.main.agent.request("admit", lambda _: None, pid=0)

    def release(self) -> None:
        """Let everything run on, with no more stops."""
        self.settings.stops = False
        for each in self.breakpoints.all:
            self.breakpoints.remove(each.number)
        for process in list(self.processes.values()):
            process.release()

    def wait(self) -> None:
        """Until a process stops or the main one ends. Once released, Ctrl-C is the script's."""
        target = self.main if self.settings.stops or not self._launch else _Signaller(self._launch)
        self.context.wait(lambda: self.stopped or self.main.state is State.GONE, target)

    @property
    def stopped(self) -> list[Process]:
        return [each for each in self.processes.values() if each.is_stopped]

    @property
    def was_launched(self) -> bool:
        return self._launch is not None

    def close(self) -> None:
        """End the tree that we started, if it is still running, or detach from a stranger."""
        if self._launch:
            self._launch.close()
            # While gdb traces the script, only gdb can collect it.
            self.loop.unwatch(self._launch)
        for process in self.processes.values():
            process.drop_gdb()
        if self._launch:
            self._launch.wait()
        for connection in self._connections:
            connection.close()
        if self._channel:
            self._channel.close()
        self.loop.close()

    # Breakpoints.

    def add_breakpoint(self, location: Location, temporary: bool = False) -> Breakpoint:
        if self.main.state is State.GONE:
            raise TorchdbgError(f"pid {self.main.pid} has ended")
        if self.main.agent is None and (location.file or "").endswith(".py"):
            raise TorchdbgError(NO_AGENT)
        target = self.resolver.resolve(location, self.main.pid)
        if self.main.agent is None and isinstance(target, PythonLine):
            raise TorchdbgError(NO_AGENT)
        check_condition(target, location.condition)
        made = self.breakpoints.add(target, location.condition, temporary)
        try:
            self.update_breakpoints()
        except TorchdbgError:
            self.breakpoints.remove(made.number)
            raise
        return made

    def set_condition(self, number: int, condition: str | None) -> None:
        changed = self.breakpoints.get(number)
        check_condition(changed.target, condition)
        changed.condition = condition
        self.update_breakpoints()

    def update_breakpoints(self) -> None:
        """Call after changing `breakpoints` or `settings`."""
        for process in list(self.processes.values()):
            process.placement.update()

    # Events from below.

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
                process.python_stops.on_message(message)
        if connection.has_ended and connection in self._connections:
            self._on_disconnect(connection)

    def _on_disconnect(self, connection: Connection) -> None:
        self.loop.unwatch(connection)
        self._connections.discard(connection)
        connection.close()
        process = self.processes.get(connection.pid)
        if process and process.agent and process.agent.connection is connection:
            process.drop_agent()
            if not process.is_main:
                self.processes.pop(process.pid).end(None)


@dataclasses.dataclass
class _Signaller:
    """Passes Ctrl-C on to the script, as its terminal would."""

    launch: Launch

    def interrupt(self) -> None:
        self.launch.signal_group(signal.SIGINT)
