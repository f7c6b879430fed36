"""The user's breakpoints, apart from any process."""

from dataclasses import dataclass
from pathlib import Path

from torchdbg.errors import TorchdbgError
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


Line = PythonLine | NativeLine | ExtensionLine
Target = Line | NativeFunction | OperatorCall | Elements


@dataclass
class Breakpoint:
    number: int
    target: Target
    condition: str | None = None
    temporary: bool = False
    enabled: bool = True
    hits: int = 0


class Breakpoints:
    def __init__(self) -> None:
        self._all: dict[int, Breakpoint] = {}
        self._last_number = 0

    @property
    def all(self) -> list[Breakpoint]:
        return list(self._all.values())

    @property
    def enabled(self) -> list[Breakpoint]:
        return [each for each in self._all.values() if each.enabled]

    def add(self, target: Target, condition: str | None, temporary: bool) -> Breakpoint:
        self._last_number += 1
        made = self._all[self._last_number] = Breakpoint(
            self._last_number, target, condition, temporary
        )
        return made

    def get(self, number: int) -> Breakpoint:
        if number not in self._all:
            raise TorchdbgError(f"there is no breakpoint {number}. `info breakpoints` lists them.")
        return self._all[number]

    def remove(self, number: int) -> None:
        del self._all[self.get(number).number]

    def count_hits(self, numbers: list[int]) -> tuple[int, ...]:
        """Record a stop at these. Return those that still exist."""
        hit = [each for each in self.enabled if each.number in numbers]
        for each in hit:
            each.hits += 1
            if each.temporary:
                self.remove(each.number)
        return tuple(each.number for each in hit)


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
