"""Tracing the threads that C++ starts, such as autograd's, on Python 3.10 and 3.11.

There tracing is set for each thread, and nothing tells the agent of one that `threading` did not
start. So its thread state is caught as it is made, and given the bytes that turn tracing on.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchdbg.gdb.debugger import Halt
from torchdbg.machine import RESULT_REGISTER
from torchdbg.values.memory import Memory

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class NewThreads:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._traps: list[int] = []
        self._callers: set[int] = set()

    def watch(self, wanted: bool) -> None:
        """Needs the process held."""
        native, agent = self._process.native, self._process.agent
        if not (wanted and agent and agent.tracing_bytes):
            native.remove_traps(self._traps)
            self._callers.clear()
        elif not self._traps:
            entry = native.unwinder.address_of(native.unwinder.interpreter, "PyThreadState_New")
            self._traps += native.add_traps([entry], self._on_call)

    def _on_call(self, halt: Halt) -> bool:
        caller = Memory(self._process.read).word(halt.top.sp)
        if caller not in self._callers:
            self._callers.add(caller)
            self._traps += self._process.native.add_traps([caller], self._on_return)
        return False

    def _on_return(self, halt: Halt) -> bool:
        debugger, agent = self._process.native.debugger, self._process.agent
        state = debugger.request("register", thread=halt.thread.number, which=RESULT_REGISTER)
        if state and agent:
            debugger.write((state + offset, bytes([byte])) for offset, byte in agent.tracing_bytes)
        return False
