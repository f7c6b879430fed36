"""The memory, cores and disk that a build may use."""

import contextlib
import math
import os
import resource
import shutil
from pathlib import Path

import psutil

from torchdbg.process.limits import Limits, own_groups

GIB = 1 << 30


def free_memory() -> int:
    """The least of the machine's, the cgroup's and `ulimit -v`."""
    limits = [each.limit - each.used for each in Limits().uses()]
    if (soft := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(soft)
    return max(min(limits, default=psutil.virtual_memory().available), 0)


def cores() -> int:
    limits = [len(os.sched_getaffinity(0))]
    for folder in own_groups("cpu"):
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
