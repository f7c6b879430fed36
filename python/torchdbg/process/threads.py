"""A process's threads, seen without stopping it."""

import contextlib
from pathlib import Path


def thread_names(pid: int) -> dict[int, str]:
    """By their ids. Empty once the process has gone."""
    found = {}
    with contextlib.suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found[int(task.name)] = (task / "comm").read_text(errors="replace").rstrip("\n")
    return found
