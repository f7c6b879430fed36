"""The memory, cores and disk that a build may use."""

import contextlib
import math
import os
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

GIB = 1 << 30
_CGROUPS = Path("/sys/fs/cgroup")


def _own_groups() -> Iterator[tuple[str, Path]]:
    """Each controller with our group's folder, and with those above it."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for each in (Path(group), *Path(group).parents):
                yield controllers, _CGROUPS / controllers / each.relative_to("/")


def free_memory() -> int:
    """The least of the machine's, the cgroup's and `ulimit -v`."""
    limits = [psutil.virtual_memory().available]
    if (soft := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(soft)
    for controllers, folder in _own_groups():
        names = ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        with contextlib.suppress(OSError, ValueError, KeyError):
            # Its plain usage would count the page cache, which gives way.
            used = dict(each.split() for each in (folder / "memory.stat").read_text().splitlines())
            limits.append(int((folder / names[0]).read_text()) - int(used[names[1]]))
    return max(min(limits), 0)


def cores() -> int:
    limits = [len(os.sched_getaffinity(0))]
    for _, folder in _own_groups():
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, (folder / "cpu.max").read_text().split())
            limits.append(math.ceil(quota / period))
    return min(limits)


def free_disk(folder: Path) -> int:
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total
