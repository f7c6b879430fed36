"""What a report is made of. Every front end can show these, whatever found them."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchdbg.stack.frames import Stack


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    # Its part in the finding: "holds the lock".
    note: str = ""

    def __str__(self) -> str:
        """As a summary names it."""
        return f"{Path(self.file).name}:{self.line}"


@dataclass(frozen=True)
class Frames:
    title: str
    stack: Stack


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    bars: tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Quote:
    """Text to show as it is, such as an error's whole message."""

    title: str
    text: str


@dataclass(frozen=True)
class Picture:
    title: str
    png: bytes


Exhibit = Frames | Table | Bars | Quote | Picture


class Standing(enum.IntEnum):
    """Findings are told in this order, and then by time."""

    # It explains a failure or a wrong result.
    CAUSE = 0
    # Something failed, and this is as far as the evidence goes.
    FAILURE = 1
    # It did not stop the job, or it may follow from an earlier finding.
    WARNING = 2


@dataclass(frozen=True)
class Finding:
    kind: str
    # It names its place as file:line.
    summary: str
    locations: tuple[Location, ...]
    advice: str
    exhibits: tuple[Exhibit, ...] = ()
    # More fields for the JSON, such as process, pid and index.
    facts: Mapping[str, object] = field(default_factory=dict)
    # A shell command that repeats it, or stops at it.
    command: str = ""
    standing: Standing = Standing.FAILURE
    # On the monotonic clock.
    time: float = 0.0
    # It may only tell that another process has failed, and is left out if one had.
    may_be_echo: bool = False


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The likeliest cause first. One with the fact "explains" replaces those of that kind."""
    found = sorted(findings, key=lambda each: (each.standing, each.time))
    explained = {each.facts.get("explains") for each in found}
    # An echo can be written down before its cause is, by a process that had less to clear up.
    own = [each for each in found if not each.may_be_echo]
    first = found[0] if found and not (own and own[0].standing <= found[0].standing) else None
    kept = (each for each in found if each is first or not each.may_be_echo)
    return [each for each in kept if each.kind not in explained]


@dataclass
class Report:
    # The script and its arguments.
    command: tuple[str, ...]
    status: int
    findings: list[Finding] = field(default_factory=list)
    # What is worth seeing though nothing is wrong.
    exhibits: list[Exhibit] = field(default_factory=list)
    # Where the answer is partial.
    notes: list[str] = field(default_factory=list)
