"""Which of a job's processes died, as opposed to being cleared away."""

import signal
from collections.abc import Iterator

from torchdbg.agent.exceptions import ENDS_PROCESS, ENDS_THREAD, LEAVING
from torchdbg.diagnose import places
from torchdbg.diagnose.evidence import Evidence, Member
from torchdbg.process.records import Entry


def signal_name(number: int) -> str:
    return (
        signal.Signals(number).name
        if number in signal.Signals._value2member_map_
        else f"signal {number}"
    )


def sending(member: Member, evidence: Evidence) -> Entry | None:
    """The job's own call that sent the signal which ended it."""
    sent = (each for each in evidence.entries["signal"] if each["target"] == member.pid)
    return next((each for each in sent if -each["signal"] == member.code), None)


def last_errors(evidence: Evidence) -> list[Entry]:
    """The exceptions that ended a thread or a process."""
    errors = [each for each in evidence.entries["error"] if each["type"] != "KeyboardInterrupt"]
    last = [each for each in errors if each["fate"] in (ENDS_PROCESS, ENDS_THREAD)]
    told = {each["pid"] for each in last if each["fate"] == ENDS_PROCESS}
    leaving = {each["pid"]: each for each in errors if each["fate"] == LEAVING}
    for pid in leaving.keys() & evidence.members.keys() - told:
        if evidence.members[pid].code:
            last.append(leaving[pid] | {"fate": ENDS_PROCESS})
    return sorted(last, key=lambda each: each["time"])


def unexplained_deaths(evidence: Evidence) -> Iterator[Member]:
    """Those that ended badly with no exception and no crash on record."""
    told = {each["pid"] for kind in ("crash", "unguarded") for each in evidence.entries[kind]}
    told |= {each["pid"] for each in last_errors(evidence) if each["fate"] == ENDS_PROCESS}
    for member in evidence.members.values():
        if not member.code or member.pid in told:
            continue
        if member.code > 0:
            # A script chooses its own status, but a worker or a rank has others waiting for it.
            is_awaited = member.record.label and member.pid not in (
                evidence.pid,
                *evidence.interrupted,
            )
            if is_awaited and evidence.has_failed:
                yield member
        elif not _was_cleared_away(member, evidence):
            yield member


def _was_cleared_away(member: Member, evidence: Evidence) -> bool:
    if member.pid in evidence.interrupted or member.code in (-signal.SIGINT, -signal.SIGPIPE):
        return True
    sent = sending(member, evidence)
    if sent is None:
        return False
    callers = places.python_stack(sent["stack"]).frames
    is_launchers = any(
        places.is_inside(each, "/torch/", "/pool.py", "/futures/") for each in callers[:4]
    )
    if not evidence.has_failed or sent["is_cleanup"] or is_launchers:
        return True
    # With terminate() or kill() a script ends a child that it is done with, or one that has grown.
    is_quota = member.code == -signal.SIGKILL and member.growth.is_notable
    return not is_quota and places.is_inside(next(iter(callers), None), "/")
