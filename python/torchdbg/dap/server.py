"""`torchdbg dap`: taking turns between the editor's requests and the session's events."""

import contextlib
import select
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from torchdbg import cancel
from torchdbg.dap import breaking, console, lifecycle, running, stack, stops, variables
from torchdbg.dap.adapter import Adapter, NotStopped
from torchdbg.dap.arguments import Arguments
from torchdbg.dap.connection import Connection
from torchdbg.dap.progress import SESSION_WORK
from torchdbg.dap.registry import REQUESTS
from torchdbg.dap.wire import Malformed, Message
from torchdbg.errors import Cancelled, TorchdbgError, UsageError

# Importing these registers their requests.
__all__ = ["breaking", "console", "lifecycle", "running", "serve", "stack", "variables"]

_CODES: dict[type, str] = {Cancelled: "cancelled", NotStopped: "notStopped"}
_ENDINGS = ("disconnect", "terminate")


def serve(log: Path | None, on_fault: Callable[[Exception], None]) -> None:
    _Server(Connection(log), on_fault).run()


class _Server:
    def __init__(self, connection: Connection, on_fault: Callable[[Exception], None]) -> None:
        self._connection = connection
        self._on_fault = on_fault
        self._adapter = Adapter(connection)
        self._lock = threading.Lock()
        # The request that is being served, if it can be given up.
        self._serving: tuple[int, str] | None = None

    def run(self) -> None:
        adapter, connection = self._adapter, self._connection
        connection.listen(self._on_arrival)
        try:
            while not adapter.is_done:
                loop = adapter.session.loop if adapter.has_session else None
                if not connection.inbox:
                    select.select([connection.fileno(), *([loop.fileno()] if loop else [])], [], [])
                    connection.notice()
                cancel.take()  # One that came too late for the last turn is not for this one.
                if loop:
                    with self._reporting():
                        loop.run_once(0)
                    self._settle()
                if connection.inbox:
                    self._answer(connection.inbox.popleft())
                    self._settle()
        finally:
            adapter.close()

    def _settle(self) -> None:
        """Tell the editor what has changed. A response goes before the events that it causes."""
        with self._reporting():
            stops.settle(self._adapter)
        self._adapter.progress.end(SESSION_WORK)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - a fault of ours should not cost the session
            self._adapter.say(f"error: {self._explain(error)}", "important")

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TorchdbgError | OSError):
            return str(error)
        self._on_fault(error)
        return f"torchdbg itself failed ({type(error).__name__}: {error})"

    def _answer(self, message: Message | Malformed | None) -> None:
        if message is None:
            self._adapter.is_done = True
            return
        fields = message if isinstance(message, dict) else {}
        number = fields["seq"] if type(fields.get("seq")) is int else 0
        command = fields["command"] if type(fields.get("command")) is str else ""
        known = REQUESTS.get(command)
        try:
            if isinstance(message, Malformed):
                raise UsageError(message.reason)
            if message.get("type") != "request" or message.get("seq") != number or not command:
                raise UsageError('a request needs "type": "request", a "seq" and a "command"')
            if known is None:
                raise UsageError(f"torchdbg has no request {command}")
            if self._adapter.client is None and command not in ("initialize", "disconnect"):
                raise UsageError(f"{command} cannot come before initialize")
            with self._lock:
                self._serving = number, command
            body = known.run(self._adapter, Arguments(message.get("arguments")))
            self._connection.respond(number, command, body)
        except Exception as error:  # noqa: BLE001 - every request gets its response
            code = _CODES.get(type(error))
            is_shown = bool(known and known.is_shown and not code)
            self._connection.refuse(number, command, self._explain(error), code, is_shown)
        finally:
            with self._lock:
                self._serving = None

    def _on_arrival(self, message: Message | None) -> None:
        """On the reading thread: have the main one give up what is now unwanted."""
        command = message.get("command") if message else _ENDINGS[0]
        arguments = message.get("arguments") if message else None
        wanted = arguments if isinstance(arguments, dict) else {}
        with self._lock:
            number, serving = self._serving or (None, None)
            is_compiling = self._adapter.progress.is_open(SESSION_WORK)
            if command == "cancel":
                is_it = number is not None and wanted.get("requestId") == number
                gives_up = is_it or (is_compiling and wanted.get("progressId") == SESSION_WORK)
            elif command == "pause":
                gives_up = is_compiling or serving in ("evaluate", "setExpression")
            else:
                gives_up = command in _ENDINGS and serving not in _ENDINGS
            if gives_up:
                cancel.request()
                self._adapter.wake()
