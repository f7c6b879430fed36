"""A look at every process of a tree, or at a core's: who it is, its stacks and its tensors."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import psutil

from torchdbg import cancel, machine
from torchdbg.agent.recorder.record import NOBODY, Record
from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.process import ptrace
from torchdbg.process.core_file import Core, Dumped
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.origin import interpreter_for, require_our_files, start_of
from torchdbg.process.threads import thread_names
from torchdbg.stack import roles
from torchdbg.stack.frames import Frame, Stack
from torchdbg.stack.reader import Reader
from torchdbg.stack.snapshot import Holder, ThreadStack, python_stacks
from torchdbg.stack.variables import tensors_in
from torchdbg.values import cpython
from torchdbg.values.memory import Read
from torchdbg.values.model import Tensor, Text, Value

# It is given the most elements that it may scan.
Summarise = Callable[[Read, Value, int], str]

_MOST_IN_FRAME = 24
# The process is stopped meanwhile, so these limit the elements scanned.
_PER_TENSOR, _PER_PROCESS, _AT_LEAST = 1 << 22, 1 << 24, 1 << 12


@dataclass(frozen=True)
class Variable:
    # The frame's index in the stack.
    frame: int
    name: str
    value: Value
    summary: str


@dataclass(frozen=True)
class SeenThread:
    # 0 if it is not known.
    tid: int
    name: str
    stack: Stack
    # It is in a system call.
    waits: bool = False
    tensors: tuple[Variable, ...] = ()


@dataclass
class SeenProcess:
    pid: int
    parent: int
    command: list[str]
    role: Record = field(default_factory=lambda: Record(worker=NOBODY, rank=NOBODY))
    threads: list[SeenThread] = field(default_factory=list)
    # Why the answer is partial, or what else is unusual.
    problems: list[str] = field(default_factory=list)


class Survey:
    """Each process is stopped by itself, for a moment."""

    def __init__(self, chosen: Interpreter | None, summarise: Summarise) -> None:
        self._chosen = chosen
        self._summarise = summarise
        self._holder = Holder()
        self._ranks: dict[int, int] = {}

    def of_tree(self, top: int) -> list[SeenProcess]:
        with contextlib.closing(self._holder):
            return [self._look(pid, parent) for pid, parent in _tree(top)]

    def of_core(self, core: Core) -> list[SeenProcess]:
        with contextlib.closing(self._holder):
            seen = self._look(core.pid, core.notes.parent)
        seen.problems[:0] = core.problems()
        return [seen]

    def _look(self, pid: int, parent: int) -> SeenProcess:
        cancel.check()
        command, environment = start_of(pid)
        seen = SeenProcess(pid, parent, command)
        self._take_role(seen, None, environment)
        is_live = not isinstance(pid, Dumped)
        if is_live and ptrace.status(pid).get("State", "").startswith("T"):
            seen.problems.append("it was stopped by a signal, and stays so. SIGCONT resumes it.")
        try:
            require_our_files(pid)
            with contextlib.closing(
                Reader(pid, lambda: interpreter_for(pid, self._chosen))
            ) as reader:
                self._read(seen, reader, environment)
        except Cancelled:
            raise
        except (TorchdbgError, OSError) as error:
            is_refused = is_live and isinstance(error.__cause__ or error, PermissionError)
            reason = str(error)
            seen.problems.append(
                ptrace.explain_refusal(pid, False, reason) if is_refused else reason
            )
        if is_live and (fate := ptrace.ending_of(pid)):
            seen.problems = [fate]
        return seen

    def _read(self, seen: SeenProcess, reader: Reader, environment: dict[str, str]) -> None:
        is_python = False
        try:
            reader.python()
            is_python = True
            _warm_up(reader)
        except Cancelled:
            raise
        except TorchdbgError as error:
            seen.problems.append(f"there are no Python frames: {error}")

        def take(stacks: Sequence[ThreadStack]) -> None:
            python = reader.python() if is_python else None
            tensors = _Tensors(reader, python, self._summarise)
            seen.threads = [
                SeenThread(
                    each.tid,
                    name_of(each, python),
                    _without(each.stack, seen.problems),
                    _waits(each.stack, reader.read),
                    tuple(tensors.of(each.stack)),
                )
                for each in stacks
            ]
            self._take_role(seen, python, environment)

        try:
            with self._holder.held(reader, launched=False) as stacks:
                take(stacks)
        except Cancelled:
            raise
        except TorchdbgError as error:
            seen.problems.append(f"there are no C++ frames: {error}")
            if is_python and not isinstance(seen.pid, Dumped):
                take(python_stacks(reader, thread_names(seen.pid)))

    def _take_role(
        self, seen: SeenProcess, python: cpython.Interpreter | None, environment: dict[str, str]
    ) -> None:
        frames = [[e.python for e in each.stack.frames if e.python] for each in seen.threads]
        seen.role = roles.recorded_role(seen.pid, environment) or roles.inferred_role(
            python, frames, environment, self._ranks.get(seen.parent, NOBODY)
        )
        self._ranks[seen.pid] = seen.role.rank


def _warm_up(reader: Reader) -> None:
    """torch's probe takes seconds the first time, for which the process should not be stopped."""
    try:
        _ = reader.tensors
    except Cancelled:
        raise
    except TorchdbgError:
        pass  # If it has tensors, each will say why it cannot be read.


def _tree(top: int) -> Iterator[tuple[int, int]]:
    """Each pid and its parent's, parents first. We may be in it ourselves, and are left out."""
    parents = {each.pid: each.info["ppid"] or 0 for each in psutil.process_iter(["ppid"])}
    children: dict[int, list[int]] = {}
    for pid, parent in sorted(parents.items(), reverse=True):
        children.setdefault(parent, []).append(pid)
    waiting = [top]
    while waiting:
        if (pid := waiting.pop()) != os.getpid():
            yield pid, parents.get(pid, 0)
            waiting += children.pop(pid, ())


def _without(stack: Stack, told: Sequence[str]) -> Stack:
    return dataclasses.replace(stack, problems=tuple(e for e in stack.problems if e not in told))


def name_of(thread: ThreadStack, python: cpython.Interpreter | None) -> str:
    """Python does not give its threads' names to the kernel."""
    for frame in thread.stack.frames:
        if python and frame.python and frame.function.endswith("_bootstrap"):
            with contextlib.suppress(TorchdbgError):
                if frame.python.file.endswith("/threading.py"):
                    return str(python.heap.plain(python.find(frame.python, "self._name")))
            break
    return thread.name


def _waits(stack: Stack, read: Read) -> bool:
    with contextlib.suppress(TorchdbgError):
        if stack.frames and (top := stack.frames[0].native):
            return machine.is_in_system_call(read, top.pc)
    return False


def own_frames(frames: Sequence[Frame]) -> int:
    """How many are the process's own: a fork also has the frames that its parent had."""
    starts = (
        index
        for index, each in enumerate(frames)
        if each.function.endswith("_bootstrap")
        and (each.file or "").endswith("/multiprocessing/process.py")
    )
    return next(starts, len(frames))


class _Tensors:
    def __init__(
        self, reader: Reader, python: cpython.Interpreter | None, summarise: Summarise
    ) -> None:
        self._read = reader.read
        self._python = python
        self._summarise = summarise
        self._summaries: dict[Value, str] = {}
        self._allowance = _PER_PROCESS

    def of(self, stack: Stack) -> Iterator[Variable]:
        for index, frame in enumerate(stack.frames[: own_frames(stack.frames)]):
            if self._python and frame.python and not frame.fold:
                cancel.check()
                found = tensors_in(self._python, frame.python)
                for name, value in itertools.islice(found, _MOST_IN_FRAME):
                    yield Variable(index, name, value, self._summary(value))
                if next(found, None):
                    more = "more, which `info locals` shows under `torchdbg attach`"
                    yield Variable(index, "...", Text(more), more)

    def _summary(self, value: Value) -> str:
        if value not in self._summaries:
            most = max(min(_PER_TENSOR, self._allowance), _AT_LEAST)
            self._summaries[value] = self._summarise(self._read, value, most)
            self._allowance -= min(value.numel, most) if isinstance(value, Tensor) else 0
        return self._summaries[value]
