"""Stacks and frames as lines of text."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from torchdbg.cli.output import safe, style
from torchdbg.render.places import place
from torchdbg.stack.folding import UNMENTIONED
from torchdbg.stack.frames import Frame, Stack

_NAME_WIDTH = 28
_LONGEST_NAME_COLUMN = 60
Line = tuple[str, ...]


def labels(stack: Stack) -> list[str]:
    """Frames worth seeing are 0, 1, 2. The folded ones after frame 1 are 1.1, 1.2."""
    found, major, minor = [], -1, 0
    for index, frame in enumerate(stack.frames):
        major, minor = (major, minor + 1) if frame.fold and index else (major + 1, 0)
        found.append(f"{major}.{minor}" if minor else str(major))
    return found


def frame_line(label: str, frame: Frame, width: int = 0, margin: int = 4) -> Line:
    language = style("py ", fg="green") if frame.is_python else style("C++", fg="cyan")
    name = style(safe(frame.function).ljust(width), bold=not frame.fold)
    return f"#{label} ".ljust(margin), language, "  ", name, "  ", style(place(frame), dim=True)


def stack_lines(
    stack: Stack,
    everything: bool,
    operator_of: Callable[[str], str | None],
    below: Mapping[int, Sequence[Line]] | None = None,
) -> Iterator[Line]:
    """`below` has lines to follow the frames with those indices."""
    rows = list(zip(labels(stack), stack.frames, strict=True))
    extra = {rows[index][0]: lines for index, lines in (below or {}).items()}
    shown = [frame for label, frame in rows if everything or "." not in label]
    longest = max((len(frame.function) for frame in shown), default=0)
    width = min(max(longest, _NAME_WIDTH), _LONGEST_NAME_COLUMN)
    margin = 7 if everything else 4
    for folded, group in itertools.groupby(rows, lambda row: "." in row[0] and not everything):
        if not folded:
            for label, frame in group:
                yield frame_line(label, frame, width, margin)
                yield from extra.get(label, ())
        elif summary := _fold_summary([frame for _, frame in group], operator_of):
            yield (style(f"         ... {summary}", dim=True),)
    for problem in stack.problems:
        yield (style(f"({problem})", fg="yellow"),)


def _fold_summary(frames: list[Frame], operator_of: Callable[[str], str | None]) -> str:
    told = [frame for frame in frames if frame.fold not in UNMENTIONED]
    if not told:
        return ""
    kinds = ", ".join(dict.fromkeys(str(frame.fold) for frame in told))
    operators = dict.fromkeys(filter(None, (operator_of(frame.function) for frame in told)))
    count = f"{len(told)} frame{'s' * (len(told) > 1)}"
    return f"{kinds}, {count}" + f": {', '.join(operators)}" * bool(operators)
