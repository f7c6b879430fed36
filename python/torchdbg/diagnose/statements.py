"""What one machine knows of a job, in the form in which it tells the others."""

import dataclasses
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchdbg.diagnose.findings import (
    Bars,
    Exhibit,
    Finding,
    Frames,
    Location,
    Quote,
    Standing,
    Table,
)
from torchdbg.diagnose.ranks import Collective, Rank
from torchdbg.stack.frames import Frame, Stack

FORMAT = 1
_MOST_FRAMES, _MOST_CALLS = 200, 64


@dataclass
class Statement:
    # Nothing there works, or may go on by itself.
    is_stalled: bool = False
    # It has a hang of a known kind, whatever the other machines do.
    is_hopeless: bool = False
    ranks: list[Rank] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Node:
    number: int
    # These two are unknown for one that never ran torchdbg.
    host: str | None
    ranks: list[int]
    # None if it did not answer.
    statement: Statement | None

    @property
    def title(self) -> str:
        return f"node {self.number}" + f" ({self.host})" * bool(self.host)


def encode(statement: Statement) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Stack):
            frames = [
                (e.function, e.is_python, e.file, e.line, e.library and str(e.library), e.fold)
                for e in value.frames[:_MOST_FRAMES]
            ]
            cut = ("its oldest frames are left out",) * (len(frames) < len(value.frames))
            return frames, (*value.problems, *cut)
        if isinstance(value, Rank):
            value = dataclasses.replace(value, calls=value.calls[-_MOST_CALLS:])
        if dataclasses.is_dataclass(value):
            return {"_": type(value).__name__, **vars(value)}
        return None if isinstance(value, bytes) else str(value)

    # Monotonic clocks differ between machines.
    clock = time.time() - time.monotonic()
    return {
        "format": FORMAT,
        "clock": clock,
        "body": json.loads(json.dumps(statement, default=plain)),
    }


def decode(message: Any) -> Statement | None:
    """None if it is not from a torchdbg like this one."""
    try:
        if message["format"] != FORMAT:
            return None
        body, shift = message["body"], message["clock"] - (time.time() - time.monotonic())
        ranks, findings = map(_rank, body["ranks"]), (_finding(e, shift) for e in body["findings"])
        return Statement(bool(body["is_stalled"]), bool(body["is_hopeless"]), [*ranks], [*findings])
    except (TypeError, ValueError, LookupError, AttributeError):
        return None


def _fields(value: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in value.items() if name != "_"}


def _stack(value: Any) -> Stack:
    frames = (
        Frame(function, is_python, file, line, library and Path(library), fold)
        for function, is_python, file, line, library, fold in value[0]
    )
    return Stack(tuple(frames), tuple(value[1]))


def _rank(value: dict[str, Any]) -> Rank:
    calls = [Collective(**_fields(each)) for each in value["calls"]]
    return dataclasses.replace(Rank(**_fields(value)), stack=_stack(value["stack"]), calls=calls)


def _exhibit(value: dict[str, Any]) -> Exhibit | None:
    match value["_"]:
        case "Frames":
            return Frames(value["title"], _stack(value["stack"]))
        case "Table":
            return Table(value["title"], tuple(value["columns"]), tuple(map(tuple, value["rows"])))
        case "Bars":
            return Bars(value["title"], value["unit"], tuple(map(tuple, value["bars"])))
        case "Quote":
            return Quote(value["title"], value["text"])
    return None


def _finding(value: dict[str, Any], shift: float) -> Finding:
    rebuilt = {
        "locations": tuple(Location(**_fields(each)) for each in value["locations"]),
        "exhibits": tuple(filter(None, map(_exhibit, value["exhibits"]))),
        "standing": Standing(value["standing"]),
        "time": value["time"] + shift,
    }
    return Finding(**_fields(value) | rebuilt)
