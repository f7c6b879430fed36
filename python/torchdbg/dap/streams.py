"""Where a launched script reads and writes: the editor's terminal, or its debug console."""

import codecs
import contextlib
import functools
import json
import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from torchdbg import cancel
from torchdbg.dap.connection import Connection
from torchdbg.errors import TorchdbgError
from torchdbg.process.channel import Channel, private_folder
from torchdbg.process.launch import Streams
from torchdbg.session.session import Session

_LONGEST_WAIT = 120
_ADVICE = 'With "console": "internalConsole" the script needs no terminal.'


class ScriptStreams:
    streams: Streams
    # What the script's environment has beyond ours.
    environment: dict[str, str]

    def follow(self, session: Session, on_hang_up: Callable[[], None]) -> None:
        raise NotImplementedError

    def drain(self) -> None:
        """Show what the script has written, so that our next words come after it."""

    def close(self) -> None:
        raise NotImplementedError


class ConsoleStreams(ScriptStreams):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pipes: dict[BinaryIO, tuple[str, codecs.IncrementalDecoder]] = {}
        self._ends: list[int] = []
        for category in ("stdout", "stderr"):
            ours, theirs = os.pipe()
            os.set_blocking(ours, False)
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            self._pipes[os.fdopen(ours, "rb", buffering=0)] = category, decoder
            self._ends.append(theirs)
        self.streams = Streams(subprocess.DEVNULL, *self._ends)
        # On a pipe Python would hold back what was printed before a stop.
        self.environment = {"PYTHONUNBUFFERED": "1"}

    def follow(self, session: Session, on_hang_up: Callable[[], None]) -> None:
        for pipe in self._pipes:
            session.loop.watch(pipe, functools.partial(self._copy, pipe))

    def _copy(self, pipe: BinaryIO) -> None:
        category, decoder = self._pipes[pipe]
        # One read takes all that a pipe can hold.
        if text := decoder.decode(pipe.read(1 << 20) or b""):
            self._connection.event("output", category=category, output=text)

    def drain(self) -> None:
        for pipe in self._pipes:
            self._copy(pipe)

    def close(self) -> None:
        self.drain()
        for pipe in self._pipes:
            pipe.close()
        for end in self._ends:
            os.close(end)


class TerminalStreams(ScriptStreams):
    """The editor runs relay.py in a terminal, and that hands us the streams for the script."""

    def __init__(self, connection: Connection, kind: str, title: str) -> None:
        with private_folder() as folder, contextlib.closing(Channel(Path(folder))) as channel:
            command = [sys.executable, str(Path(__file__).with_name("relay.py")), str(channel.path)]
            number = connection.request(
                "runInTerminal", kind=kind, title=title, cwd=os.getcwd(), args=command
            )
            self._relay = _await_relay(channel, connection, number)
        self._descriptors = socket.recv_fds(self._relay, 1, 4, socket.MSG_CMSG_CLOEXEC)[1]
        for each in self._descriptors:
            os.set_inheritable(each, False)  # Before Python 3.14 the flag is not passed on.
        with self._relay.makefile("rb") as lines:
            line = lines.readline()
        if len(self._descriptors) < 3 or not line.endswith(b"\n"):
            self.close()
            raise TorchdbgError(f"the terminal closed before the script began. {_ADVICE}")
        self.streams = Streams(*self._descriptors)
        # The terminal's shell may have activated an environment.
        self.environment = json.loads(line)

    def follow(self, session: Session, on_hang_up: Callable[[], None]) -> None:
        def on_input() -> None:
            with contextlib.suppress(OSError):
                if self._relay.recv(1):
                    session.pass_on_ctrl_c()
                    return
            session.loop.unwatch(self._relay)
            on_hang_up()

        session.loop.watch(self._relay, on_input)

    def close(self) -> None:
        for each in self._descriptors:
            os.close(each)
        self._relay.close()


def _await_relay(channel: Channel, connection: Connection, number: int) -> socket.socket:
    deadline = time.monotonic() + _LONGEST_WAIT
    while (left := deadline - time.monotonic()) > 0:
        answer = connection.answers.pop(number, None)
        if answer and not answer.get("success"):
            reason = answer.get("message") or "it gave no reason"
            raise TorchdbgError(f"the editor could not open a terminal: {reason}. {_ADVICE}")
        ready = select.select([channel.fileno(), connection.fileno()], [], [], left)[0]
        connection.notice()
        cancel.check()
        if channel.fileno() in ready and (peer := channel.accept()):
            with contextlib.closing(peer):
                return socket.socket(fileno=os.dup(peer.fileno()))
    raise TorchdbgError(f"the terminal did not run torchdbg's command. Is it busy? {_ADVICE}")
