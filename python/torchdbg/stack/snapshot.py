"""The mixed stacks of all a process's threads, taken in one short stop."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Debugger, Thread
from torchdbg.gdb.mi import GdbDied, GdbError
from torchdbg.process import ptrace
from torchdbg.stack.frames import Stack
from torchdbg.stack.merge import merge
from torchdbg.stack.reader import Reader
from torchdbg.stack.unwinder import Unwinder
from torchdbg.values.cpython import PyFrame


@dataclass(frozen=True)
class ThreadStack:
    tid: int
    name: str
    # pthread_self(), which Python calls the thread's ident.
    ident: int
    stack: Stack


@contextlib.contextmanager
def held_stacks(reader: Reader, launched: bool) -> Iterator[list[ThreadStack]]:
    """The process stays stopped until the block ends, so its frames' values can be read."""
    if obstacle := ptrace.obstacle(reader.pid):
        raise TorchdbgError(obstacle)
    with contextlib.closing(Debugger()) as debugger:
        try:
            debugger.attach(reader.pid)
        except (GdbError, GdbDied) as error:
            raise TorchdbgError(ptrace.explain_refusal(reader.pid, launched, str(error))) from error
        unwinder = Unwinder(debugger, reader.pid, lambda: None)
        yield [_stack_of(thread, unwinder, reader) for thread in debugger.threads()]


def _stack_of(thread: Thread, unwinder: Unwinder, reader: Reader) -> ThreadStack:
    natives, problems = unwinder.walk(thread)
    pythons: list[PyFrame] = []
    try:
        pythons = reader.python().frames(thread.ident)
    except Cancelled:
        raise
    except TorchdbgError as error:
        problems.append(f"there are no Python frames: {error}")
    stack = merge([unwinder.describe(each) for each in natives], pythons, problems)
    return ThreadStack(thread.tid, thread.name, thread.ident, stack)
