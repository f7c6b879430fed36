"""The user's breakpoints, apart from any process."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.operators.catalog import Selection
from torchdbg.overlay.model import Overlay
from torchdbg.values.model import Tensor


@dataclass(frozen=True)
class PythonLine:
    file: Path
    line: int
    # Where the statement that starts on `line` ends.
    last_line: int
    # It stands for a function, so a loop that comes back to the line does not count.
    at_entry: bool = False


@dataclass(frozen=True)
class NativeLine:
    file: Path
    line: int
    # One for each CPU variant of the file that has code there.
    overlays: tuple[Overlay, ...]
    # With no overlays, the libraries whose own debug info has the file.
    libraries: tuple[Path, ...] = ()

    @property
    def hosts(self) -> tuple[Path, ...]:
        return self.libraries or (self.overlays[0].host,)


@dataclass(frozen=True)
class NativeFunction:
    name: str
    # Each library that has it, with the addresses in that file.
    entries: tuple[tuple[Path, int], ...]
    # The user's own file that defines it, if it is an extension's.
    source: Path | None = None


@dataclass(frozen=True)
class ExtensionLine:
    """A line of the user's own C++, whose library may not have been built yet."""

    file: Path
    line: int


@dataclass(frozen=True)
class OperatorCall:
    selection: Selection
    # Of all its overloads.
    argument_names: frozenset[str]
    # It is not torch's, and the script is expected to define it.
    is_pending: bool


@dataclass(frozen=True)
class Elements:
    expression: str
    tensor: Tensor
    # The addresses from its first byte to its last.
    span: range
    pid: int


Line = PythonLine | NativeLine | ExtensionLine
Target = Line | NativeFunction | OperatorCall | Elements

_HIT_TESTS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "%": lambda hits, count: hits % count == 0,
}


@dataclass(frozen=True)
class HitRule:
    """Which of a breakpoint's hits count, the first being 1."""

    test: str
    count: int

    @classmethod
    def parse(cls, text: str) -> "HitRule":
        match = re.fullmatch(r"\s*(==|[<>]=?|%|=?)\s*([0-9]{1,18})\s*", text)
        if match is None or (match[1], int(match[2])) == ("%", 0):
            raise UsageError(
                f"{text!r} is not a hit count. Write 5, >= 5, < 5, or % 5 for every fifth."
            )
        return cls(match[1] if match[1] in _HIT_TESTS else "==", int(match[2]))

    def admits(self, hits: int) -> bool:
        return _HIT_TESTS[self.test](hits, self.count)


@dataclass
class Breakpoint:
    number: int
    target: Target
    condition: str | None = None
    temporary: bool = False
    enabled: bool = True
    hits: int = 0
    rule: HitRule | None = None
    # If set, it does not stop, but reports the values of these expressions.
    logged: tuple[str, ...] | None = None
    # Whether gdb has placed it in a child, whose code the main process may never load.
    reached_child: bool = False


class Breakpoints:
    def __init__(self) -> None:
        self._all: dict[int, Breakpoint] = {}
        self._last_number = 0
        # Temporary ones that have had their stop.
        self._spent: set[int] = set()

    @property
    def all(self) -> list[Breakpoint]:
        return list(self._all.values())

    @property
    def enabled(self) -> list[Breakpoint]:
        return [each for each in self._all.values() if each.enabled]

    def add(self, target: Target, **how: Any) -> Breakpoint:
        self._last_number += 1
        made = self._all[self._last_number] = Breakpoint(self._last_number, target, **how)
        return made

    def get(self, number: int) -> Breakpoint:
        if number not in self._all:
            raise TorchdbgError(f"there is no breakpoint {number}. `info breakpoints` lists them.")
        return self._all[number]

    def remove(self, number: int) -> None:
        del self._all[self.get(number).number]

    def are_withdrawn(self, numbers: tuple[int, ...]) -> bool:
        """Whether the user has deleted or disabled all of these."""
        standing = self._spent | {each.number for each in self.enabled}
        return bool(numbers) and standing.isdisjoint(numbers)

    def count_hits(self, numbers: list[int]) -> tuple[tuple[int, ...], list[Breakpoint]]:
        """Record a hit of these. Return those that stop the process, and those that only log."""
        hit = [each for each in self.enabled if each.number in numbers]
        for each in hit:
            each.hits += 1
        due = [each for each in hit if each.rule is None or each.rule.admits(each.hits)]
        for each in due:
            if each.temporary:
                self.remove(each.number)
                self._spent.add(each.number)
        stopping = tuple(each.number for each in due if each.logged is None)
        return stopping, [each for each in due if each.logged is not None]


def describe(breakpoint: Breakpoint) -> str:
    """As the subject of a sentence."""
    match breakpoint.target:
        case PythonLine(file, line) | NativeLine(file, line) | ExtensionLine(file, line):
            what = f"{file.name}:{line}"
        case NativeFunction(name):
            what = name
        case OperatorCall(selection):
            what = str(selection)
        case Elements(expression):
            return f"Watch {breakpoint.number} on {expression}"
    return f"Breakpoint {breakpoint.number} at {what}"
