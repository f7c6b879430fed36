"""One gdb attached to one process. The other half of each request is in inside/server.py."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.gdb.mi import GdbDied, GdbError, Mi, quote

OLDEST_GDB = 12
FATAL_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL", "SIGSYS")
# We stop a running process with these. The first does nothing if we die before it is caught.
PAUSE_SIGNALS = ("SIGURG", "SIGSTOP")

_REPLY_MARK = "torchdbg-reply "
_SETTINGS = (
    "set mi-async on",
    "set confirm off",
    "set pagination off",
    "set width 0",
    "set auto-load off",
    "set auto-solib-add off",
    "set sysroot /",
    # gdb always reads libc, and would go on to read its separate debug info.
    "set debug-file-directory",
    "set may-call-functions off",
    # Another thread's stop can cancel a displaced step, and gdb then reports the same hit again.
    "set displaced-stepping off",
    "set print frame-arguments none",
    "set print static-members off",
    "set print thread-events off",
    "set backtrace past-main on",
    "handle all nostop noprint pass",
    "handle SIGINT nostop noprint pass",
    f"handle {' '.join(FATAL_SIGNALS)} stop print pass",
    "handle SIGURG stop print pass",
    "handle SIGSTOP stop print nopass",
)


@dataclass(frozen=True)
class NativeFrame:
    level: int
    pc: int
    sp: int
    # These three are known only where gdb has debug info.
    function: str | None
    file: str | None
    line: int | None
    is_signal_handler: bool
    # Its caller's stack pointer, which identifies the call while it lasts; older is greater.
    # 0 if it was not unwound.
    base: int = 0


@dataclass(frozen=True)
class Thread:
    number: int
    tid: int
    name: str
    # pthread_self(), which Python calls the thread's ident.
    ident: int


@dataclass(frozen=True)
class Halt:
    """gdb has stopped the process. Whether the user hears of it is decided above."""

    reason: str
    signal: str | None
    thread: Thread
    top: NativeFrame
    breakpoints: tuple[int, ...]
    # At a breakpoint or watchpoint that the user made with the `gdb` command.
    is_foreign: bool
    # The name of the history value that holds what a function has just returned.
    result: str | None

    def without_signal(self) -> "Halt":
        return replace(self, signal=None)

    def without_breakpoints(self) -> "Halt":
        return replace(self, breakpoints=())


class Debugger:
    def __init__(self) -> None:
        # Our Python's settings would break gdb's own, and debuginfod would use the network.
        dropped = ("PYTHON", "DEBUGINFOD")
        environment = {name: v for name, v in os.environ.items() if not name.startswith(dropped)}
        environment["LANGUAGE"] = "C"  # A few of its messages are matched.
        environment["TORCHDBG_BOOT"] = str(Path(__file__).parent / "inside" / "boot.py")
        boot = "python import os, runpy; runpy.run_path(os.environ['TORCHDBG_BOOT'])"
        commands = (*_SETTINGS, boot)
        self.mi = Mi([word for each in commands for word in ("-iex", each)], environment)
        try:
            self.version = self._check()
        except TorchdbgError:
            self.close()
            raise

    def _check(self) -> str:
        try:
            version: str = self.request("version")
        except (GdbError, GdbDied) as error:
            raise TorchdbgError(
                f"this gdb cannot run torchdbg's scripts ({error}). It needs Python 3.10 or later "
                "built in: install the full package (`apt install gdb`, not gdb-minimal)."
            ) from error
        if int(version.partition(".")[0]) < OLDEST_GDB:
            raise TorchdbgError(
                f"gdb {version} is too old. Install gdb {OLDEST_GDB} or later, "
                "for example with `conda install -c conda-forge gdb`."
            )
        return version

    def request(self, name: str, interruptible: bool = False, **arguments: Any) -> Any:
        # As hex, so that no path or expression can be read as part of the command.
        encoded = json.dumps([name, arguments]).encode().hex()
        output = self.mi.console(f"python torchdbg_serve('{encoded}')", interruptible).console
        answer = json.loads(output.rpartition(_REPLY_MARK)[2].partition("\n")[0])
        if "error" in answer:
            raise GdbError(answer["error"])
        return answer["value"]

    def attach(self, pid: int) -> None:
        """The process is stopped once a record is in `mi.stops`."""
        # Naming the program first keeps gdb from reading its symbols.
        self.mi.command(f"-file-exec-file /proc/{pid}/exe")
        self.mi.command("-gdb-set exec-file-mismatch off")
        self.mi.command(f"-target-attach {pid}")
        while not self.mi.stops:
            self.mi.read(timeout=None)

    def open_core(self, core: str, program: str | None) -> None:
        if program:
            self.mi.command(f"-file-exec-file {quote(program)}")
        self.mi.console(f"core-file {core}")

    def detach(self) -> None:
        self.mi.console("detach")
        self.mi.stops.clear()

    def halt(self, record: dict[str, Any]) -> Halt:
        answer = self.request("halt", thread=int(record["thread-id"]))
        reason = record.get("reason", "")
        return Halt(
            reason=reason if isinstance(reason, str) else reason[0],
            signal=record.get("signal-name"),
            thread=Thread(*answer["thread"]),
            top=NativeFrame(*answer["top"]),
            breakpoints=tuple(answer["breakpoints"]),
            is_foreign=answer["foreign"],
            result=record.get("gdb-result-var"),
        )

    def threads(self) -> list[Thread]:
        return [Thread(*each) for each in self.request("threads")]

    def frames(
        self, thread: Thread, known: Iterable[tuple[int, int]], limit: int
    ) -> tuple[list[NativeFrame], str | None]:
        """Frames, up to the first outside the `known` address ranges; and gdb's complaint."""
        found, problem = self.request(
            "frames", interruptible=True, thread=thread.number, known=list(known), limit=limit
        )
        frames: list[NativeFrame] = []
        for fields in reversed(found):
            frame, caller = NativeFrame(*fields), frames[-1] if frames else None
            # An inlined call shares its caller's stack pointer.
            base = 0 if caller is None else caller.base if caller.sp == frame.sp else caller.sp
            frames.append(replace(frame, base=base))
        return frames[::-1], problem

    def write(self, changes: Iterable[tuple[int, bytes]]) -> None:
        """All of them in one request, which gdb completes even if we die."""
        self.request("write", changes=[(address, data.hex()) for address, data in changes])

    def user_command(self, text: str, thread: Thread, level: int) -> str:
        where = f"--thread {thread.number} --frame {level}"
        return self.mi.command(f"-interpreter-exec {where} console {quote(text)}", True).console

    def close(self) -> None:
        self.mi.close()
