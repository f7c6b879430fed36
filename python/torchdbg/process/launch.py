"""Starting a script under a guardian, with the agent on its way in."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.process.interpreter import AGENT_FOLDER, Interpreter
from torchdbg.process.records import Records

_LAUNCHERS = ("torch.distributed.run", "torch.distributed.launch", "torchrun")


@dataclass(frozen=True)
class Script:
    """A path or, with `is_module`, a name for `python -m`."""

    name: str
    arguments: Sequence[str] = ()
    is_module: bool = False

    @classmethod
    def named(cls, module: str | None, words: Sequence[str]) -> "Script":
        """As a command line gives it."""
        return cls(module, words, is_module=True) if module else cls(words[0], words[1:])

    @property
    def words(self) -> tuple[str, ...]:
        """As they follow `python`."""
        lead = ["-m"] if self.is_module else ["--"] if self.name.startswith("-") else []
        return (*lead, self.name, *self.arguments)

    def check(self) -> None:
        if not self.is_module and not os.path.exists(self.name):
            raise UsageError(
                f"no such script: {self.name}. For a module use `-m NAME`, "
                "and for a running process `--pid`."
            )

    @property
    def path(self) -> Path | None:
        return (
            Path(self.name).resolve() if not self.is_module and os.path.isfile(self.name) else None
        )

    @property
    def training_script(self) -> Path | None:
        """The script that the ranks run, if this is torch's launcher."""
        if os.path.basename(self.name) not in _LAUNCHERS:
            return None
        scripts = (each for each in self.arguments if each.endswith(".py") and os.path.isfile(each))
        return next((Path(each).resolve() for each in scripts), None)


@dataclass(frozen=True)
class Streams:
    """The script's standard descriptors, where they are not ours, and its terminal."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    terminal: int | None = None


class Launch:
    def __init__(
        self, interpreter: Interpreter, script: Script, streams: Streams, records: Records
    ) -> None:
        self.exit_status: int | None = None
        # As Python gives it: negative for a signal.
        self.code: int | None = None
        paths = [str(AGENT_FOLDER / "boot"), os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "TORCHDBG_RECORDING": json.dumps(records.options),
        }
        job = {
            "command": [str(interpreter.path), *script.words],
            "environment": environment,
            "terminal": streams.terminal,
            "scratch": str(records.folder),
        }
        self._control, theirs = socket.socketpair()
        with theirs:
            self._guardian = _start_guardian(theirs.fileno(), streams)
        self._control.sendall(json.dumps(job).encode() + b"\n")
        word, detail = self._read_line()
        if word != "started":
            self.close()
            raise TorchdbgError(f"cannot run {interpreter.path}: {detail or 'the launcher failed'}")
        self.pid = int(detail)

    def fileno(self) -> int:
        """Readable once the script has ended."""
        return self._control.fileno()

    def collect(self) -> int:
        """The script's exit status as a shell gives it: 128+N for a signal."""
        word, detail = self._read_line()
        # Without its guardian the script gets SIGKILL.
        status = self.code = int(detail) if word == "exited" else -signal.SIGKILL
        self.exit_status = status if status >= 0 else 128 - status
        return self.exit_status

    def signal_group(self, number: int) -> None:
        """What a terminal would do on Ctrl-C."""
        if self.exit_status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    @property
    def guardian(self) -> int:
        """The pid whose descendants are the script's whole tree."""
        return self._guardian.pid

    def close(self, end_all: bool = False) -> None:
        """End the tree, unless the script has ended by itself: what it leaves is then its own."""
        if self.exit_status is not None and not end_all:
            with contextlib.suppress(OSError):
                self._control.send(b"r")
        self._control.close()

    def wait(self) -> None:
        self._guardian.wait()

    def _read_line(self) -> tuple[str, str]:
        line = b""
        with contextlib.suppress(OSError):
            while (byte := self._control.recv(1)) not in (b"", b"\n"):
                line += byte
        word, _, detail = line.decode().partition(" ")
        return word, detail


def _start_guardian(control: int, streams: Streams) -> subprocess.Popen[bytes]:
    handed_over = [control] if streams.terminal is None else [control, streams.terminal]
    for descriptor in handed_over:
        os.set_inheritable(descriptor, True)
    try:
        # Descriptors stay open: those that we inherited, as from `<(command)`, are the script's.
        return subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("guardian.py"), str(control)],
            stdin=streams.stdin,
            stdout=streams.stdout,
            stderr=streams.stderr,
            close_fds=False,
            start_new_session=True,
        )
    finally:
        for descriptor in handed_over:
            os.set_inheritable(descriptor, False)
