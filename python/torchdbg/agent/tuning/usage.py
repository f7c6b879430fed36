"""What this process and its workers take of the machine."""

import contextlib
import os
import time
from collections.abc import Iterator

_SHARED = ("/dev/shm/", "/memfd:")
# Pages of files can be dropped, and their share changes as strangers come and go.
_WEIGHTS = {"Pss:": 1024, "Pss_File:": -1024}


def _text(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def effort(workers: list[int]) -> tuple[float, float]:
    """Their seconds on a core, and those that they have waited for one."""
    running = starved = 0.0
    for pid in workers:
        with contextlib.suppress(OSError, IndexError):
            running += time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid makes it.
            starved += int(_text(pid, "schedstat").split()[1]) / 1e9
    return running, starved


def memory(workers: list[int]) -> int:
    """In bytes. A page that several processes share is divided among them."""
    pids = [os.getpid(), *workers]
    total, mapped = 0, set()
    for pid in pids:
        lines = (_text(pid, "smaps_rollup") or _text(pid, "smaps")).splitlines()
        rows = map(str.split, lines)
        total += sum(int(each[1]) * _WEIGHTS[each[0]] for each in rows if each[0] in _WEIGHTS)
        maps = (each.split(None, 5) for each in _text(pid, "maps").splitlines())
        mapped |= {int(each[4]) for each in maps if each[-1].startswith(_SHARED)}
    # A batch on its way from a worker is mapped by nobody: only a descriptor holds it.
    held = {inode: size for pid in pids for inode, size in _shared_files(pid)}
    return total + sum(size for inode, size in held.items() if inode not in mapped)


def _shared_files(pid: int) -> Iterator[tuple[int, int]]:
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for each in descriptors:
            with contextlib.suppress(OSError):
                if os.readlink(each.path).startswith(_SHARED):
                    status = os.stat(each.path)
                    yield status.st_ino, status.st_blocks * 512
