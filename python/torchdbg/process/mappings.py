"""What is mapped at an address of a running process."""

import contextlib
import os
from dataclasses import dataclass

from torchdbg.process.ptrace import PROC


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    offset: int
    inode: int
    # Empty if it is anonymous.
    path: str


def mappings(pid: int) -> list[Mapping]:
    found = []
    with contextlib.suppress(OSError):
        for line in os.fsdecode((PROC / f"{pid}/maps").read_bytes()).split("\n")[:-1]:
            span, _, offset, _, inode, *path = line.split(None, 5)
            start, end = (int(each, 16) for each in span.split("-"))
            name = "".join(path).replace("\\012", "\n")
            found.append(Mapping(start, end, int(offset, 16), int(inode), name))
    return found


def mapping_at(found: list[Mapping], address: int) -> Mapping | None:
    return next((each for each in found if each.start <= address < each.end), None)
