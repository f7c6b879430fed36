"""The memory that a job may use, on its machine and in its cgroups, and the kernel's OOM kills."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")

# For cgroup v2 and v1: the limit, the use, the cache that can be dropped, and the count of kills.
_FILES = (
    ("memory.max", "memory.current", ("inactive_file", "active_file"), "memory.events"),
    (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
        "memory.oom_control",
    ),
)


@dataclass(frozen=True)
class Use:
    # "machine" or "cgroup".
    scope: str
    used: int
    limit: int


def _numbers(path: Path) -> dict[str, int]:
    with contextlib.suppress(OSError):
        rows = (line.replace(":", "").split() for line in path.read_text().splitlines())
        return {row[0]: int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}
    return {}


def own_groups(controller: str) -> Iterator[Path]:
    """Our cgroups, innermost first. In a container only the last may exist, and is its own."""
    with contextlib.suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = ROOT / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
                yield from (top / each for each in (own, *own.parents) if (top / each).is_dir())


class Limits:
    def __init__(self) -> None:
        self._groups = list(own_groups("memory"))

    def uses(self) -> Iterator[Use]:
        machine = _numbers(ROOT / "proc/meminfo")
        if "MemAvailable" in machine:
            total = machine["MemTotal"] * 1024
            yield Use("machine", total - machine["MemAvailable"] * 1024, total)
        for group in self._groups:
            for limit, current, cached, _ in _FILES:
                with contextlib.suppress(OSError, ValueError):  # "max" is no limit.
                    most, used = (int((group / each).read_text()) for each in (limit, current))
                    if 0 < most < 1 << 60:
                        counts = _numbers(group / "memory.stat")
                        yield Use("cgroup", used - sum(counts.get(e, 0) for e in cached), most)

    def oom_kills(self) -> dict[str, int]:
        """The cgroup's count if there is one, since the machine's moves for strangers too."""
        for group in self._groups:
            for *_, events in _FILES:
                if "oom_kill" in (counts := _numbers(group / events)):
                    return {"cgroup": counts["oom_kill"]}
        counts = _numbers(ROOT / "proc/vmstat")
        return {"machine": counts["oom_kill"]} if "oom_kill" in counts else {}
