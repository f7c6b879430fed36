"""gdb's machine interface: each reply is matched to its command by token, never by the clock."""

import collections
import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pygdbmi.gdbmiparser import parse_response

from torchdbg import cancel
from torchdbg.errors import Cancelled, TorchdbgError

VARIABLE = "TORCHDBG_GDB"
_WANTED_RECORD = re.compile(rb"\d*\^|~|\*(stopped|running)")
_EXEC_NOTICE = re.compile(rb'~"[^"]* is executing new program: ')
_ESCAPED = re.compile(rb'[^ -~]|["\\]')


class GdbError(TorchdbgError):
    """gdb refused a command."""


class GdbDied(TorchdbgError):
    def __init__(self) -> None:
        super().__init__("gdb has ended unexpectedly")


@dataclass(frozen=True)
class Reply:
    payload: dict[str, Any]
    console: str


def find_gdb() -> str:
    name = os.environ.get(VARIABLE) or "gdb"
    path = shutil.which(name)
    if path is None:
        raise TorchdbgError(
            f"{name} was not found. Install gdb 12 or later (`apt install gdb`), "
            f"or name one in {VARIABLE}."
        )
    return path


def quote(text: str) -> str:
    """One MI argument, whatever the text holds."""
    return '"' + _ESCAPED.sub(lambda byte: b"\\%03o" % byte[0][0], os.fsencode(text)).decode() + '"'


class Mi:
    def __init__(self, arguments: Sequence[str], environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [find_gdb(), "--nx", "--quiet", "--interpreter=mi3", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            # If we die, gdb must live to read the end of its input and take its traps out. So it
            # stays clear of our terminal's signals, and goes on ignoring SIGPIPE as we do.
            start_new_session=True,
            restore_signals=False,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._pending = b""
        self._token = 0
        self._result: dict[str, Any] | None = None
        self._console: list[str] = []
        self.running = False
        self.library_changes = 0
        # The *stopped records that nobody has dealt with yet.
        self.stops: collections.deque[dict[str, Any]] = collections.deque()

    def fileno(self) -> int:
        return self._output.fileno()

    def command(self, text: str, interruptible: bool = False) -> Reply:
        self._token += 1
        self._result = None
        self._console = []
        try:
            line = memoryview(f"{self._token}{text}\n".encode())
            while line:
                line = line[self._input.write(line) :]
        except BrokenPipeError as error:
            raise GdbDied from error
        cancelled = False
        while self._result is None:
            if interruptible and not self.running and cancel.take():
                cancelled = True
                self._process.send_signal(signal.SIGINT)
            self.read(timeout=0.05 if interruptible else None)
        if cancelled:
            raise Cancelled
        payload = self._result["payload"] or {}
        if self._result["message"] == "error":
            raise GdbError(payload.get("msg", "gdb gave no reason"))
        self.running = self.running or (self._result["message"] == "running" and not self.stops)
        return Reply(payload, "".join(self._console))

    def console(self, text: str, interruptible: bool = False) -> Reply:
        return self.command(f"-interpreter-exec console {quote(text)}", interruptible)

    def read(self, timeout: float | None = 0) -> None:
        """Take in what gdb has written, waiting up to `timeout` for there to be something."""
        if not select.select([self._output], [], [], timeout)[0]:
            return
        received = os.read(self.fileno(), 1 << 16)
        if not received:
            raise GdbDied
        *lines, self._pending = (self._pending + received).split(b"\n")
        for line in lines:
            if line.startswith(b"=library-"):
                self.library_changes += 1
            elif self.running and _EXEC_NOTICE.match(line):
                # No *stopped follows if gdb then fails to put our traps into the new program.
                self.running = False
                self.stops.append({"reason": "exec"})
            elif _WANTED_RECORD.match(line):
                self._take(parse_response(line.decode(errors="replace")))

    def wait_for_stop(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while self.running and (left := deadline - time.monotonic()) > 0:
            self.read(left)

    def _take(self, record: dict[str, Any]) -> None:
        if record["type"] == "console":
            if self._result is None:
                self._console.append(record["payload"])
        elif record["type"] == "result":
            if record["token"] == self._token:
                self._result = record
        elif record["type"] == "notify":
            self.running = record["message"] == "running"
            if not self.running:
                self.stops.append(record["payload"] or {})

    def close(self) -> None:
        """At the end of its input, gdb detaches and exits."""
        with contextlib.suppress(OSError):
            self._input.close()
        with contextlib.suppress(GdbDied):
            while True:
                self.read(timeout=None)
        self._output.close()
        self._process.wait()
