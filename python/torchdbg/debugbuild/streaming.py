"""Running a build tool, so that its compilers end with it."""

import contextlib
import os
import re
import select
import signal
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from torchdbg import cancel
from torchdbg.process.tools import supervised


def stream(command: Sequence[str], on_line: Callable[[str], None], **options: Any) -> int:
    """Pass on its lines as they come. Return its exit status."""
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    # Unlike SIGKILL, SIGTERM lets ninja end its compilers.
    with supervised(command, "TERM", **pipes, **options) as process:
        assert process.stdout
        pending, output = b"", process.stdout.fileno()
        try:
            while True:
                cancel.check()
                # A daemon that it has started may keep the pipe open.
                has_ended = process.poll() is not None
                if not select.select([output], [], [], 0 if has_ended else 0.05)[0]:
                    if has_ended:
                        break
                elif received := os.read(output, 1 << 16):
                    *lines, pending = re.split(rb"\r?\n", pending + received)
                    for line in lines:
                        on_line(line.decode(errors="surrogateescape"))
                else:
                    break
        except BaseException:
            _end_session(process.pid)
            raise
        if pending:
            on_line(pending.decode(errors="surrogateescape"))
        return process.wait()


def _end_session(leader: int) -> None:
    """ninja puts each compiler in a process group of its own."""
    while members := [pid for pid in psutil.pids() if _is_alive_in(leader, pid)]:
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _is_alive_in(session: int, pid: int) -> bool:
    try:
        return os.getsid(pid) == session and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
