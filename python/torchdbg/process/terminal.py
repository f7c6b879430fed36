"""A terminal of the script's own, relayed to ours.

Ctrl-C on a shared terminal would reach the script and its workers, and SIGINT breaks a loader.
"""

import contextlib
import fcntl
import os
import select
import subprocess
import termios
import threading
from collections.abc import Iterator
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.process.launch import Streams

_INPUT_FLAGS, _LOCAL_FLAGS, _CONTROL_CHARACTERS = 0, 3, 6
_DISABLED = b"\0"


class Terminal:
    """Whichever of our standard streams are terminals become this one for the script."""

    def __init__(self, script_gets_piped_input: bool) -> None:
        self._is_ours = [os.isatty(descriptor) for descriptor in range(3)]
        self._piped_input = None if script_gets_piped_input else subprocess.DEVNULL
        self._lock = threading.Lock()
        self._forwarding = False
        self._unsent = b""
        self._relay: threading.Thread | None = None
        self.at_line_start = True
        if not any(self._is_ours):
            return
        self._outer = next(each for each in (1, 2, 0) if self._is_ours[each])
        try:
            self._master, self._slave = os.openpty()
        except OSError as error:
            raise TorchdbgError(
                f"cannot make a terminal for the script: {error.strerror}. Is /dev/pts mounted?"
            ) from error
        os.set_blocking(self._master, False)
        settings = termios.tcgetattr(self._outer)
        settings[_CONTROL_CHARACTERS][termios.VSUSP] = _DISABLED  # No shell is there to resume it.
        termios.tcsetattr(self._slave, termios.TCSANOW, settings)
        self.copy_size()
        self._wakeups, self._wake = os.pipe()
        self._relay = threading.Thread(target=self._run, name="terminal relay", daemon=True)
        self._relay.start()

    @property
    def streams(self) -> Streams:
        if self._relay is None:
            return Streams(stdin=self._piped_input)
        stdin, stdout, stderr = (self._slave if each else None for each in self._is_ours)
        return Streams(self._piped_input if stdin is None else stdin, stdout, stderr, self._slave)

    def copy_size(self) -> None:
        if any(self._is_ours):
            with contextlib.suppress(OSError):
                size = fcntl.ioctl(self._outer, termios.TIOCGWINSZ, bytes(8))
                fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """While the script runs, keys go to it. Ctrl-C still comes to us, as SIGINT."""
        if not self._is_ours[0] or not _in_foreground():
            yield
            return
        self.copy_size()
        saved = termios.tcgetattr(0)
        settings = _unbuffered(termios.tcgetattr(0))
        settings[_INPUT_FLAGS] &= ~(termios.ICRNL | termios.IXON)
        for key in (termios.VSUSP, termios.VQUIT):
            settings[_CONTROL_CHARACTERS][key] = _DISABLED
        termios.tcsetattr(0, termios.TCSANOW, settings)
        self._forward(True)
        try:
            yield
        finally:
            self._forward(False)
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, saved)

    def take_unread(self) -> bytes:
        """Keys that the script has not read. They were typed ahead, for the prompt."""
        if self._relay is None or not self._is_ours[0]:
            return b""
        saved = termios.tcgetattr(self._slave)
        # Opened anew, since O_NONBLOCK on our own copy would be the script's too.
        reader = os.open(os.ttyname(self._slave), os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        try:
            termios.tcsetattr(reader, termios.TCSANOW, _unbuffered(termios.tcgetattr(reader)))
            return os.read(reader, 1 << 16)
        except BlockingIOError:
            return b""
        finally:
            termios.tcsetattr(reader, termios.TCSANOW, saved)
            os.close(reader)

    def drain(self) -> None:
        """Show all that the script has written, so that our next words come after it."""
        if self._relay is not None:
            # Bounded, since a worker may write without end.
            for _ in range(64):
                if not self._copy_output():
                    break

    def close(self) -> None:
        if self._relay is not None:
            os.close(self._wake)
            self._relay.join()
            self.drain()
            self._relay = None
            for descriptor in (self._wakeups, self._master, self._slave):
                os.close(descriptor)

    def _forward(self, enabled: bool) -> None:
        with self._lock:
            self._forwarding = enabled
        os.write(self._wake, b".")

    def _copy_output(self) -> bool:
        with self._lock:
            try:
                output = os.read(self._master, 1 << 16)
                self.at_line_start = output.endswith(b"\n")
                while output:
                    select.select([], [self._outer], [])
                    output = output[os.write(self._outer, output) :]
            except OSError:
                return False
            return True

    def _run(self) -> None:
        while True:
            sources = [self._master, self._wakeups]
            sources += [0] if self._forwarding and not self._unsent else []
            readable, writable, _ = select.select(sources, [self._master] * bool(self._unsent), [])
            if self._wakeups in readable and not os.read(self._wakeups, 4096):
                return
            if self._master in readable:
                self._copy_output()
            with self._lock, contextlib.suppress(BlockingIOError):
                if writable:
                    self._unsent = self._unsent[os.write(self._master, self._unsent) :]
                elif 0 in readable and self._forwarding:
                    self._unsent = _read_keys()
                    self._forwarding = bool(self._unsent)


def _read_keys() -> bytes:
    try:
        return os.read(0, 4096)
    except OSError:
        return b""  # The terminal was closed.


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # Not our controlling terminal, so job control does not apply.


def _unbuffered(settings: list[Any]) -> list[Any]:
    settings[_LOCAL_FLAGS] &= ~(termios.ICANON | termios.ECHO | termios.IEXTEN)
    settings[_CONTROL_CHARACTERS][termios.VMIN] = 1
    settings[_CONTROL_CHARACTERS][termios.VTIME] = 0
    return settings
