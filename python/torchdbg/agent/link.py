"""The agent's connection to the debugger: lines of JSON over a private Unix socket."""

import _thread
import contextlib
import json
import os
import signal
import socket
from collections.abc import Callable
from typing import Any

Message = dict[str, Any]


class Link:
    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # The script may have set a default before a fork.
        try:
            self._socket.connect(path)
        except OSError:
            self._socket.close()
            raise
        self._identity = os.fstat(self._socket.fileno()).st_ino
        self._sending = _thread.RLock()

    @property
    def is_intact(self) -> bool:
        """Whether the descriptor is still our socket, and not by now something of the script's."""
        try:
            return os.fstat(self._socket.fileno()).st_ino == self._identity
        except OSError:
            return False

    def send(self, message: Message) -> None:
        """If the debugger has gone, the listener finds out and says so."""
        with self._sending, contextlib.suppress(OSError):
            if self.is_intact:
                self._socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def listen(self, on_start: Callable[[], None], on_message: Callable[[Message], None]) -> None:
        """Receive on a thread that `threading` does not list. The last message is "gone"."""
        # The new thread inherits the mask, which keeps the script's signals away from it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self._receive, (on_start, on_message))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _receive(self, on_start: Callable[[], None], on_message: Callable[[Message], None]) -> None:
        on_start()
        pending = b""
        try:
            while self.is_intact and (received := self._socket.recv(1 << 16)):
                *lines, pending = (pending + received).split(b"\n")
                for line in lines:
                    on_message(json.loads(line))
        except OSError:
            pass
        finally:
            if self.is_intact:
                on_message({"type": "gone"})

    def close(self) -> None:
        if self.is_intact:
            self._socket.close()
        else:
            self._socket.detach()
