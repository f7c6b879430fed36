"""The debugger's end of its connections to agents."""

import collections
import contextlib
import json
import os
import socket
import struct
import tempfile
from pathlib import Path
from typing import Any

Message = dict[str, Any]

_LONGEST_FOLDER = 70  # A socket's whole path must fit in 108 bytes.


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self._socket = peer
        self._pending = bytearray()
        self.inbox: collections.deque[Message] = collections.deque()
        self.has_ended = False
        credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid, self.uid, _ = struct.unpack("3i", credentials)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Message) -> None:
        """If the process has gone, `has_ended` will say so."""
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> None:
        """Move what has arrived to the inbox."""
        try:
            received = self._socket.recv(1 << 20, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            received = b""
        self.has_ended = not received
        *lines, self._pending = (self._pending + received).split(b"\n")
        self.inbox.extend(map(json.loads, lines))

    def close(self) -> None:
        self._socket.close()


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """Only this user can enter it."""
    parent = tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= _LONGEST_FOLDER else "/tmp"
    return tempfile.TemporaryDirectory(prefix="torchdbg-", dir=parent, ignore_cleanup_errors=True)


class Channel:
    """A Unix socket in a `private_folder`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "channel"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(os.fspath(self.path))
        self._socket.listen(socket.SOMAXCONN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def accept(self) -> Connection | None:
        connection = Connection(self._socket.accept()[0])
        if connection.uid == os.geteuid():
            return connection
        connection.close()
        return None

    def close(self) -> None:
        self._socket.close()
