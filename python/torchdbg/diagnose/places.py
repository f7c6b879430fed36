"""From stacks to the places that a finding names."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torchdbg.agent.plumbing import AGENT_FOLDER, is_users, plumbing_kind
from torchdbg.diagnose import sources
from torchdbg.diagnose.findings import Location, Table
from torchdbg.stack.frames import Frame, Stack

# The libraries in which every fault and every wait ends, whatever its cause.
_SYSTEM = ("libc.so", "libc-", "libpthread", "libstdc++", "libgcc_s", "libtorchdbg", "[vdso]")
_MOST_TENSORS = 12


def python_stack(places: Sequence[Sequence[Any]]) -> Stack:
    """From the journal's [file, line, function], newest first."""
    return Stack(
        tuple(
            Frame(function, True, file, line, fold=plumbing_kind(file, function))
            for file, line, function in places
        )
    )


def users_frames(stack: Stack) -> list[Frame]:
    return [each for each in stack.frames if each.is_python and is_users(each.file or "")]


def located(stack: Stack, note: str = "") -> tuple[Location, ...]:
    """The user's newest line, or else the newest Python line; or none."""
    others = [each for each in stack.frames if each.is_python and each.file and not each.fold]
    frames = (users_frames(stack) or others)[:1]
    return tuple(Location(each.file or "", each.line or 0, note) for each in frames)


def at(locations: Sequence[Location]) -> str:
    return f" at {locations[0]}" if locations else ""


def is_inside(frame: Frame | None, *parts: str) -> bool:
    """Whether it is a library's, with one of these in its path."""
    file = (frame and frame.file) or ""
    return not is_users(file) and any(each in file for each in parts)


def working_function(stack: Stack) -> Frame | None:
    """The newest native frame above Python's that is not the system's or plumbing."""
    for frame in stack.frames:
        if frame.is_python:
            break
        if not frame.fold and not (frame.library or Path()).name.startswith(_SYSTEM):
            return frame
    return None


def involved(
    tensors: Iterable[tuple[Frame, str, str]], stack: Stack
) -> tuple[list[Table], list[Location]]:
    """Of the frames' tensors: those that their lines use, and the lines that made them."""
    user = next(iter(users_frames(stack)), None)
    rows, origins = [], {}
    for frame, name, text in tensors:
        file, line = frame.file or "", frame.line or 0
        variable = name.replace("[", ".").partition(".")[0]
        if frame.fold or variable not in sources.names_at(file, line):
            continue
        rows.append((name, text, f"{Path(file).name}:{line}"))
        made = sources.last_assignment(file, line, variable) if frame is user else None
        if made and made not in origins:
            origins[made] = Location(file, made, f"makes `{variable}`")
    table = Table("Tensors", (), tuple(rows[:_MOST_TENSORS]))
    return [table] * bool(rows), list(origins.values())


def own_part(stack: Stack) -> Stack:
    """Without our wrappers, and without the frames that a forked child has from its parent."""
    frames = []
    for frame in stack.frames:
        if not (frame.file or "").startswith(AGENT_FOLDER):
            frames.append(frame)
        if is_inside(frame, "/multiprocessing/process.py") and frame.function.endswith(
            "_bootstrap"
        ):
            break
    return Stack(tuple(frames), stack.problems)


def distinct(locations: Iterable[Location]) -> tuple[Location, ...]:
    """A line keeps its first place and its first note."""
    found: dict[tuple[str, int], Location] = {}
    for each in locations:
        found.setdefault((each.file, each.line), each)
    return tuple(found.values())
