"""The job's Python processes: which still run, how large they are, and how the others ended."""

import collections
import contextlib
import os
import time

from torchdbg.diagnose.evidence import Evidence, Member
from torchdbg.process import ptrace
from torchdbg.process.limits import Limits
from torchdbg.process.records import Records

_MOST_SIZES = 128
# The kernel counts a kill as it sends it, and a large process takes a while to go.
_OOM_TICKS = 50
_EXIT_CODE_FIELD = 49


class Family:
    def __init__(self, records: Records, evidence: Evidence) -> None:
        self._records = records
        self._evidence = evidence
        self.limits = Limits()
        self.living: dict[int, Member] = {}
        # The guardian, below which are also the processes that keep no record.
        self.root = 0
        self._oom_kills = collections.deque([self.limits.oom_kills()], _OOM_TICKS)

    def update(self, scripts_code: int | None) -> None:
        evidence, entries = self._evidence, self._evidence.entries
        for entry in entries.pop("start", ()):
            if record := self._records.of(pid := entry["pid"]):
                evidence.members[pid] = self.living[pid] = Member(
                    pid, record, is_copy=entry["is_copy"], seen=entry["time"]
                )
        for entry in entries.pop("fork", ()):
            if entry["pid"] in self.living:
                self.living[entry["pid"]].fork = entry
        self._oom_kills.append(self.limits.oom_kills())
        for member in list(self.living.values()):
            self._look_at(member)
        codes = {each["child"]: each["code"] for each in entries.pop("ended", ())}
        codes |= {} if scripts_code is None else {evidence.pid: scripts_code}
        for pid in codes.keys() & evidence.members.keys():
            evidence.members[pid].code = codes[pid]
            self._bury(evidence.members[pid])

    def _look_at(self, member: Member) -> None:
        now, status = time.monotonic(), ptrace.status(member.pid)
        member.record = self._records.of(member.pid) or member.record
        # Its first thread may have left while the others go on.
        if not status or (status["State"][0] in "ZX" and status["Threads"] == "1"):
            member.code = _zombies_code(member.pid)
            self._bury(member)
        elif "RssAnon" in status:
            size = sum(int(status[each].split()[0]) for each in ("RssAnon", "RssShmem")) * 1024
            sizes = member.growth.sizes
            member.seen = now
            sizes.append((now, size))
            if len(sizes) > _MOST_SIZES:
                # The one nearest in time to its neighbours goes, which keeps the rest spread out.
                inner = range(1, len(sizes) - 1)
                del sizes[min(inner, key=lambda at: sizes[at + 1][0] - sizes[at - 1][0])]

    def _bury(self, member: Member) -> None:
        if self.living.pop(member.pid, None):
            member.record = self._records.of(member.pid) or member.record
            member.has_ended, member.fork = True, None
            before, now = self._oom_kills[0], self.limits.oom_kills()
            member.oom_kills = {name: now[name] - before.get(name, 0) for name in now}
            self._records.forget(member.pid)


def _zombies_code(pid: int) -> int | None:
    """Its parent may never collect it, or not through Python's own classes."""
    with contextlib.suppress(ValueError, IndexError):
        return os.waitstatus_to_exitcode(int(ptrace.stat_fields(pid)[_EXIT_CODE_FIELD]))
    return None
