"""Run alone, as the script's parent. If torchdbg goes without a word, it ends the script's tree.

As a subreaper it inherits every orphan below it, so the tree is exactly its descendants.
Its one argument is a socket, which brings the job as a line of JSON. It answers with lines:
"started PID" or "failed REASON", then "exited STATUS". Any more input means "leave them be".
"""

import contextlib
import ctypes
import fcntl
import json
import os
import select
import shutil
import signal
import sys
import termios
from typing import Any, NoReturn

_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_PDEATHSIG = 1

_libc = ctypes.CDLL(None)


def _become_script(job: dict[str, Any], failures: int) -> NoReturn:
    try:
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_long(signal.SIGKILL))
        os.setpgid(0, 0)
        if job["terminal"] is not None:
            # Taking the terminal from the background would otherwise stop us.
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(job["terminal"], os.getpid())
            os.close(job["terminal"])
        for number in (signal.SIGTTOU, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        environment = job["environment"] | {"TORCHDBG_LAUNCHER": str(os.getppid())}
        os.execve(job["command"][0], job["command"], environment)
    except OSError as error:
        os.write(failures, str(error.strerror).encode())
    finally:
        os._exit(127)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _end_tree() -> None:
    # Only we can reap our children, so their ids cannot be reused before the signal arrives.
    while children := [child for child in _children() if _kill(child)]:
        for child in children:
            os.waitpid(child, 0)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:
        return False  # It became another user's, as sudo does.
    return True


def _say(control: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(control, text.encode() + b"\n")


def _take_back(terminal: int | None) -> None:
    """Our exit hangs up the foreground group, where the script may have left children."""
    if terminal is not None:
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        with contextlib.suppress(OSError):
            os.tcsetpgrp(terminal, os.getpgrp())


def _watch(control: int, script: int, terminal: int | None) -> bool:
    """Report the script's end. Return whether torchdbg let the rest of the tree go."""
    wakeups, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    while True:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == script:
                    _take_back(terminal)
                    _say(control, f"exited {os.waitstatus_to_exitcode(reaped[1])}")
        if control in select.select([control, wakeups], [], [])[0]:
            try:
                return bool(os.read(control, 1))
            except OSError:
                return False
        if signal.SIGTERM in os.read(wakeups, 4096):
            return False


def main() -> None:
    control = int(sys.argv[1])
    os.set_inheritable(control, False)
    with open(control, "rb", closefd=False) as lines:
        job = json.loads(lines.readline())
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_long(1))
    if job["terminal"] is not None:
        fcntl.ioctl(job["terminal"], termios.TIOCSCTTY, 0)

    failures, failure_end = os.pipe()
    script = os.fork()
    if script == 0:
        _become_script(job, failure_end)
    os.close(failure_end)
    # Whoever writes to the script's input must find out when the script closes it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    reason = os.read(failures, 1024).decode()
    _say(control, f"failed {reason}" if reason else f"started {script}")
    released = False
    try:
        released = _watch(control, script, job["terminal"])
    finally:
        if not released:
            _end_tree()
        shutil.rmtree(job["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
