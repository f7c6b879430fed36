"""The mixed stacks of all a process's threads, taken in one short stop."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Debugger, Thread
from torchdbg.gdb.mi import GdbDied, GdbError
from torchdbg.process import ptrace
from torchdbg.process.threads import blocked_thread
from torchdbg.stack.frames import Stack
from torchdbg.stack.merge import merge
from torchdbg.stack.reader import Reader
from torchdbg.stack.unwinder import Unwinder, enter
from torchdbg.values import cpython

_TRIES = 5


@dataclass(frozen=True)
class ThreadStack:
    tid: int
    name: str
    # pthread_self(), which Python calls the thread's ident.
    ident: int
    stack: Stack


class Holder:
    """One gdb for one process after another.

    To start gdb and give it torch's unwind tables costs many times what an attach does, and
    forked processes have their libraries at the same addresses.
    """

    def __init__(self) -> None:
        self._gdb: tuple[Debugger, Unwinder] | None = None

    @contextlib.contextmanager
    def held(self, reader: Reader, launched: bool) -> Iterator[list[ThreadStack]]:
        """The process stays stopped until the block ends, so its frames' values can be read."""
        pid = reader.pid
        if obstacle := ptrace.obstacle(pid):
            raise TorchdbgError(obstacle)
        problems = _without_python(reader)  # Its first use runs a probe.
        if self._gdb is None:
            debugger = Debugger()
            self._gdb = debugger, Unwinder(debugger, pid, lambda: None)
        debugger, unwinder = self._gdb
        if tid := blocked_thread(pid):
            raise TorchdbgError(
                f"thread {tid} cannot be stopped: it waits in the kernel, as for a disk or a "
                "network file system"
            )
        try:
            try:
                enter(debugger, pid)
            except (GdbError, GdbDied) as error:
                raise TorchdbgError(ptrace.explain_refusal(pid, launched, str(error))) from error
            unwinder.turn_to(pid)
            python = None if problems else reader.python()
            yield [_stack_of(each, unwinder, python, problems) for each in debugger.threads()]
        except BaseException:
            self.close()
            raise
        try:
            debugger.detach()
        except (GdbError, GdbDied):
            self.close()

    def close(self) -> None:
        if self._gdb:
            self._gdb[0].close()
        self._gdb = None


@contextlib.contextmanager
def held_stacks(reader: Reader, launched: bool) -> Iterator[list[ThreadStack]]:
    """For several processes, one `Holder` is much quicker."""
    with contextlib.closing(Holder()) as holder, holder.held(reader, launched) as stacks:
        yield stacks


def _without_python(reader: Reader) -> list[str]:
    try:
        reader.python()
    except Cancelled:
        raise
    except TorchdbgError as error:
        return [f"there are no Python frames: {error}"]
    return []


def _stack_of(
    thread: Thread, unwinder: Unwinder, python: cpython.Interpreter | None, known: list[str]
) -> ThreadStack:
    natives, problems = unwinder.walk(thread)
    pythons: list[cpython.PyFrame] = []
    try:
        pythons = python.frames(thread.ident) if python else []
    except TorchdbgError as error:
        problems.append(f"there are no Python frames: {error}")
    stack = merge([unwinder.describe(each) for each in natives], pythons, [*problems, *known])
    return ThreadStack(thread.tid, thread.name, thread.ident, stack)


def python_stacks(reader: Reader, names: dict[int, str]) -> list[ThreadStack]:
    """The Python frames alone, with no stop. `names` has the threads, by their ids."""
    for _ in range(_TRIES):
        python = reader.python()
        found = {ident: python.frames(ident) for ident in python.states().values()}
        # A running thread can change its frames under us.
        if all(frame.address for frames in found.values() for frame in frames):
            break
    stacks = []
    for ident, pythons in found.items():
        tid = reader.tid_of(ident)
        stack = Stack(merge([], pythons, []).frames)
        stacks.append(ThreadStack(tid if tid in names else 0, names.get(tid, ""), ident, stack))
    return sorted(stacks, key=lambda each: each.tid)
