"""Running helper programs so that Ctrl-C, or our own death, ends them too."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from torchdbg import cancel

# The shell waits for the program, and kills the whole group if our end of the pipe closes first.
_SUPERVISOR = """
(read -r _ <"/proc/self/fd/$1"; kill -KILL 0) >/dev/null 2>&1 &
shift
"$@"
"""


def run(
    command: Sequence[str], stdin_text: str = "", **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run to the end and capture the output. `options` go to Popen."""
    lifeline, held = os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, held)
        stack.callback(os.close, lifeline)
        os.fchmod(lifeline, 0o444)  # The shell reopens it, perhaps as another user.
        process = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", str(lifeline), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="surrogateescape",
                pass_fds=[lifeline],
                start_new_session=True,
                **options,
            )
        )
        stack.callback(_end_group, process.pid)
        to_send: str | None = stdin_text
        while True:
            try:
                output, errors = process.communicate(to_send, timeout=0.05)
                return subprocess.CompletedProcess(command, process.returncode, output, errors)
            except subprocess.TimeoutExpired:
                to_send = None
                cancel.check()


def _end_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
