"""Python and native frames in one true order."""

import bisect
import dataclasses
from collections.abc import Sequence

from torchdbg.agent.plumbing import AGENT, plumbing_kind
from torchdbg.stack.folding import INTERPRETER
from torchdbg.stack.frames import Frame, Stack
from torchdbg.values.cpython.frames import PyFrame


def merge(natives: Sequence[Frame], pythons: Sequence[PyFrame], problems: Sequence[str]) -> Stack:
    """Each Python frame goes above the native frame whose stack space holds its marker.

    That needs no names, so it works for a stripped interpreter too.
    """
    # A signal handler may run on another stack, so only the last rising run can be searched.
    pointers = [frame.native.sp for frame in natives if frame.native]
    first = max((i for i in range(1, len(pointers)) if pointers[i] < pointers[i - 1]), default=0)

    hosted: dict[int, list[Frame]] = {}
    strays: list[Frame] = []
    for position, python in enumerate(pythons):
        host = bisect.bisect_right(pointers, python.stack_address, first) - 1
        placed = not strays and first <= host < len(natives) - 1
        frame = Frame(
            python.function,
            is_python=True,
            file=python.file,
            line=python.line or None,
            fold=plumbing_kind(python.file, python.function),
            native=natives[host].native if placed else None,
            python=python if python.address else None,
            depth=len(pythons) - position,
        )
        (hosted.setdefault(host, []) if placed else strays).append(frame)

    frames = [each for i, native in enumerate(natives) for each in (*hosted.get(i, ()), native)]
    if strays:
        problems = [*problems, f"the last {len(strays)} Python frames may have C++ between them"]
    return Stack((*_fold_start(frames), *strays), tuple(problems))


def _fold_start(frames: list[Frame]) -> list[Frame]:
    """libc's frames below the interpreter only start the program or the thread."""
    for index in range(len(frames) - 1, 0, -1):
        library = frames[index].library
        if frames[index].fold is None and not (library and library.name.startswith("libc.so")):
            break
        if not frames[index].is_python:
            frames[index] = dataclasses.replace(frames[index], fold=INTERPRETER)
    return frames


def without_agent(stack: Stack) -> Stack:
    """A parked thread's stack as the script sees it: from the frame that called the agent."""
    start = next((i for i, frame in enumerate(stack.frames) if frame.fold == AGENT), 0)
    for index in range(start, len(stack.frames)):
        frame = stack.frames[index]
        if frame.is_python and frame.fold != AGENT:
            return Stack(stack.frames[index:], stack.problems)
    return Stack((), stack.problems)
