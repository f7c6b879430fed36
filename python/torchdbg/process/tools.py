"""Running helper programs so that Ctrl-C, or our own death, ends them too."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from torchdbg import cancel

# The shell waits for the program, and kills the whole group if our end of the pipe closes first.
_SUPERVISOR = """
(read -r _ <"/proc/self/fd/$1"; kill -"$2" 0) >/dev/null 2>&1 &
shift 2
"$@"
"""


@contextlib.contextmanager
def supervised(
    command: Sequence[str], ending: str, **options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """`ending` names the signal that its group gets if we die."""
    lifeline, held = os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, held)
        stack.callback(os.close, lifeline)
        os.fchmod(lifeline, 0o444)  # The shell reopens it, perhaps as another user.
        process = stack.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", str(lifeline), ending, *command],
                stdout=subprocess.PIPE,
                pass_fds=[lifeline],
                start_new_session=True,
                **options,
            )
        )
        stack.callback(_end_group, process.pid)
        yield process


def run(
    command: Sequence[str], stdin_text: str = "", **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run to the end and capture the output. `options` go to Popen."""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with supervised(
        command, "KILL", **pipes, encoding="utf-8", errors="surrogateescape", **options
    ) as process:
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
