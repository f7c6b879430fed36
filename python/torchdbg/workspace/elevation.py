"""Whether cppdbg will want to run gdb as root."""

import os

from torchdbg.process import ptrace
from torchdbg.workspace.configurations import LAUNCH


def warning() -> str | None:
    """cppdbg goes by Yama's setting alone. It does not try whether the process admits it."""
    try:
        scope = (ptrace.PROC / "sys/kernel/yama/ptrace_scope").read_text().strip()
    except FileNotFoundError:
        return None
    except OSError:
        scope = "unreadable"
    if scope == "0" or os.geteuid() == 0:
        return None
    # Above 1, our own gdb is refused as well.
    ours = "needs none" if scope in ("1", "unreadable") else "needs none once that is 1"
    return (
        f"cppdbg will ask for sudo to attach, since kernel.yama.ptrace_scope is {scope}. "
        f'The configuration "{LAUNCH}", of the type torchdbg, {ours}.'
    )
