"""Which of a job's processes died, as opposed to being cleared away."""

import signal
from collections.abc import Iterator

from torchdbg.agent.exceptions import ENDS_PROCESS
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


def unexplained_deaths(evidence: Evidence) -> Iterator[Member]:
    """Those that ended badly with no exception and no crash on record."""
    told = {each["pid"] for kind in ("crash", "unguarded") for each in evidence.entries[kind]}
    told |= {each["pid"] for each in evidence.entries["error"] if each["fate"] == ENDS_PROCESS}
    for member in evidence.members.values():
        if not member.code or member.pid in told:
            continue
        if member.code > 0:
            # A script chooses its own status, but a worker or a rank has others waiting for it.
            if member.record.label and member.pid != evidence.pid and evidence.has_failed:
                yield member
        elif not _was_cleared_away(member, evidence):
            yield member


def _was_cleared_away(member: Member, evidence: Evidence) -> bool:
    if evidence.passed_on or member.code in (-signal.SIGINT, -signal.SIGPIPE):
        return True
    sent = sending(member, evidence)
    if sent is None:
        return False
    # Launchers and pools end their children through terminate() and kill(), as scripts do.
    caller = places.python_stack(sent["stack"]).first_python()
    return not evidence.has_failed or places.is_inside(caller, "/")
