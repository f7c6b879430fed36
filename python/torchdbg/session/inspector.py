"""Looking into a stopped process: its threads, its stacks, and readers of its memory."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from typing import TYPE_CHECKING, Any

from torchdbg.errors import Cancelled, TorchdbgError
from torchdbg.gdb.debugger import Thread
from torchdbg.process.memory import Memory
from torchdbg.session import descriptions
from torchdbg.session.events import Returned
from torchdbg.stack.frames import Stack
from torchdbg.stack.merge import merge, without_agent
from torchdbg.stack.operators import with_calls
from torchdbg.stack.reader import python_facts, why_not_python
from torchdbg.values.cpython.frames import PyFrame
from torchdbg.values.cpython.heap import Ref
from torchdbg.values.cpython.interpreter import Interpreter
from torchdbg.values.cpython.layout import PythonLayout
from torchdbg.values.model import Items, Tensor, Text, Unavailable, Value
from torchdbg.values.tensors import TensorReader

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class Inspector:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._memory: Memory | None = None
        self._python_facts: tuple[PythonLayout, int] | None = None
        self._gdb_is_prepared = False
        self._python: Interpreter | None = None
        self._stacks: dict[int, Stack] = {}

    def forget(self) -> None:
        """The process has run."""
        self._python = None
        self._stacks = {}

    def close(self) -> None:
        if self._memory:
            self._memory.close()
        self._memory = None

    def read(self, address: int, size: int) -> bytes:
        self._memory = self._memory or Memory(self._process.pid)
        return self._memory.read(address, size)

    # Threads and stacks.

    def threads(self) -> list[Thread]:
        agent = self._process.agent
        with self._process.native.held():
            threads = self._process.native.debugger.threads()
        return [each for each in threads if not agent or each.tid != agent.listener_tid]

    def thread(self, tid: int) -> Thread:
        if (stopped := self._process.native_stops.thread) and stopped.tid == tid:
            return stopped
        for thread in self.threads():
            if thread.tid == tid:
                return thread
        raise TorchdbgError(f"thread {tid} has ended")

    def ident(self, tid: int) -> int:
        """Python's name for a thread. For a parked one, gdb need not be asked."""
        parked = self._process.python_stops.idle
        return parked.thread if parked and parked.stop.tid == tid else self.thread(tid).ident

    def stack(self, tid: int) -> Stack:
        process, parked = self._process, self._process.python_stops.idle
        if parked and parked.stop.tid == tid and parked.stop.raised and parked.stop.raised.frames:
            return Stack(parked.stop.raised.frames)
        if tid not in self._stacks:
            with process.native.held():
                self._python = None
                stack = self.whole_stack(self.thread(tid))
            if parked and parked.stop.tid == tid:
                stack = without_agent(stack) if parked.stop.frame else Stack(())
            self._stacks[tid] = stack
        return self._stacks[tid]

    def whole_stack(self, thread: Thread) -> Stack:
        """Needs the process held."""
        unwinder = self._process.native.unwinder
        natives, problems = unwinder.walk(thread)
        pythons: list[PyFrame] = []
        try:
            pythons = self.interpreter().frames(thread.ident)
        except Cancelled:
            raise
        except TorchdbgError as error:
            problems.append(f"there are no Python frames: {error}")
        watcher = self._process.placement.watcher
        calls, at_watcher = watcher.activity(thread.ident).calls, watcher.is_stop(natives[0].pc)
        frames = with_calls([unwinder.describe(each) for each in natives], calls, at_watcher)
        return merge(frames, pythons, problems)

    # Readers.

    def interpreter(self) -> Interpreter:
        if self._python_facts is None:
            with self._process.native.held():
                unwinder = self._process.native.unwinder
                if unwinder.interpreter is None:
                    raise TorchdbgError(why_not_python(self._process.pid, unwinder.modules))
            interpreter = self._process.context.interpreter
            self._python_facts = python_facts(unwinder.interpreter, interpreter)
        if self._python is None:
            self._python = Interpreter(self.read, *self._python_facts, lambda: self.tensors)
        return self._python

    @functools.cached_property
    def tensors(self) -> TensorReader:
        return TensorReader(self.read, self._process.context.layout)

    def hint_of(self, sym_node: int) -> str:
        with contextlib.suppress(TorchdbgError):
            hint = self.interpreter().evaluate(None, "node._hint", {"node": Ref(sym_node)})
            return hint.text if isinstance(hint, Text) and hint.text != "None" else ""
        return ""

    def if_still_true(self, returned: Returned | None) -> Returned | None:
        """A result may have been freed on the way to the stop that shows it."""
        may_hold_tensors = returned and isinstance(returned.value, Tensor | Items)
        if returned and may_hold_tensors and not self.tensors.is_alive(returned.value):
            return dataclasses.replace(returned, value=Unavailable("a tensor that is freed by now"))
        return returned

    def prepare_gdb(self) -> None:
        """Teach gdb to answer tensor methods from memory."""
        if not self._gdb_is_prepared:
            try:
                layout = self._process.context.torch().probe("torch")
            except Cancelled:
                raise
            except TorchdbgError:
                pass  # Other values are still readable, and a tensor will say why it is not.
            else:
                self._process.native.debugger.request("set_layout", layout=layout)
            self._gdb_is_prepared = True

    def decode(self, description: dict[str, Any]) -> Value:
        def python(address: int) -> Value:
            self._python = None  # The agent may have just made it.
            return self.interpreter().describe(address)

        try:
            return descriptions.decode(description, lambda a: self.tensors.tensor(a), python)
        except TorchdbgError as error:
            return Unavailable(str(error))

    def gdb_output(self, command: str, tid: int, index: int) -> str:
        native = self._process.native
        frames = self.stack(tid).frames[index:]
        level = frames[0].native.level if frames and frames[0].native else 0
        with native.held():
            if re.match(r"sha|nosha|symbol-file|file\b", command):
                native.unwinder.make_way_for_symbols()
            try:
                return native.debugger.user_command(command, self.thread(tid), level)
            finally:
                self.forget()
                native.unwinder.notice_symbols()
