"""Threads with equal stacks, across processes, with the ones that matter first."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchdbg.agent.plumbing import AGENT
from torchdbg.stack.folding import INTERPRETER
from torchdbg.stack.frames import Frame, Stack
from torchdbg.stack.survey import SeenProcess, SeenThread, own_frames

Member = tuple[SeenProcess, SeenThread]

START_UP = "start-up"
_STANDARD = re.compile(
    r"/lib(64)?/python3\.\d+t?/(?!site-packages/|dist-packages/)|^<(frozen|string)"
)
_STARTER = re.compile(
    r"/multiprocessing/(process|context|popen_\w+|spawn|forkserver)\.py$|^<string>$"
    r"|/torch/multiprocessing/spawn\.py$|/threading\.py$"
)
_SYSTEM = ("libc.so", "libpthread", "libstdc++", "[vdso]")
# Their idle threads spin for a while before they sleep.
_POOLS = ("libgomp", "libiomp", "libomp")
# A pool's thread that waits for work has no more frames of its own than this.
_MOST_IDLE_FRAMES = 3


@dataclass(frozen=True)
class Group:
    members: tuple[Member, ...]
    # It only waits for work, or for the end.
    is_idle: bool

    @property
    def stack(self) -> Stack:
        return _folded(self.members[0][1].stack)


def group(processes: Sequence[SeenProcess], first_tid: int) -> list[Group]:
    """`first_tid` is the thread that the user most wants to see."""
    found: dict[object, list[Member]] = {}
    for process in processes:
        for thread in process.threads:
            is_idle = thread.tid != first_tid and _is_idle(thread)
            found.setdefault((is_idle, *_key(thread.stack)), []).append((process, thread))
    groups = [Group(tuple(members), key[0]) for key, members in found.items()]  # type: ignore[index]

    def rank(each: Group) -> tuple[bool, bool, bool]:
        has_first = any(thread.tid == first_tid for _, thread in each.members)
        return not has_first, each.is_idle, each.stack.first_python() is None

    return sorted(groups, key=rank)


def telling(stack: Stack) -> list[int]:
    """The indices of the frames by which stacks are compared.

    The interpreter's own differ as it specialises its code, and say nothing that Python's do not.
    """
    return [i for i, each in enumerate(stack.frames) if each.fold != INTERPRETER or not i]


def _key(stack: Stack) -> tuple[object, ...]:
    frames = (stack.frames[index] for index in telling(stack))
    return *((each.function, each.file, each.line) for each in frames), stack.problems


def is_in(frame: Frame, libraries: tuple[str, ...] = _SYSTEM) -> bool:
    return frame.library is not None and frame.library.name.startswith(libraries)


def _is_idle(thread: SeenThread) -> bool:
    frames = thread.stack.frames[: own_frames(thread.stack.frames) + 1]
    if thread.stack.problems:
        return False
    pythons = [each for each in frames if each.is_python]
    natives = [e for e in frames if not (e.is_python or e.fold or is_in(e, _SYSTEM + _POOLS))]
    if pythons:
        is_standard = all(_STANDARD.search(e.file or "") or e.fold == AGENT for e in pythons)
        # With no C++ frames, we cannot see the system call.
        waits = thread.waits or (frames[0].is_python and frames[0].function.endswith("wait"))
        return is_standard and waits and len(natives) <= _MOST_IDLE_FRAMES
    if any(each.fold not in (None, INTERPRETER, "call wrappers") for each in frames):
        return False  # It is in an operator.
    spins = not natives and any(is_in(each, _POOLS) for each in frames)
    return (thread.waits or spins) and len(natives) <= _MOST_IDLE_FRAMES


def _folded(stack: Stack) -> Stack:
    """What only starts a thread or a process is folded, and so is the library code of a parent."""
    frames, inherited = list(stack.frames), own_frames(stack.frames)
    is_outermost = True
    for index in range(len(frames) - 1, 0, -1):
        frame, file = frames[index], frames[index].file or ""
        if frame.fold:
            continue
        is_starter = frame.is_python and bool(_STARTER.search(file))
        is_library = not frame.is_python or "-packages/" in file or is_starter
        if index >= inherited:
            folds = is_library
        else:
            folds = is_outermost = is_outermost and is_starter and _starts(frame)
        if folds:
            frames[index] = dataclasses.replace(frame, fold=START_UP)
    return dataclasses.replace(stack, frames=tuple(frames))


def _starts(frame: Frame) -> bool:
    name = frame.function.rpartition(".")[2]
    return name in ("run", "_bootstrap", "_bootstrap_inner", "_wrap")
