"""Making sure that the agent has its new orders before Python runs another line.

After a native stop the agent's listener thread races the stopped thread for the GIL, and often
loses. So the stopped thread is caught as it re-enters the interpreter, and reads the mailbox.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchdbg.gdb.debugger import Halt, Thread
from torchdbg.session import calls
from torchdbg.stack.frames import Frame

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class Wakeup:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._traps: list[int] = []

    def arm(self, thread: Thread) -> None:
        """Call before resuming from a native stop."""
        process, native = self._process, self._process.native
        native.remove_traps(self._traps)
        if process.agent is None or not process.agent.is_behind:
            return
        # The interpreter is re-entered by a call from C++, or by the return of its own call.
        unwinder = native.unwinder
        addresses = [unwinder.address_of(unwinder.interpreter, "_PyEval_EvalFrameDefault")]
        caller = self._caller(thread)
        if caller is None and thread.tid != process.pid:
            # One of OpenMP's, say. Then it is the main thread that will go back to Python.
            caller = self._caller(process.inspector.thread(process.pid))
        if caller and caller.native and caller.native.level > 0:
            addresses.append(caller.native.pc)
        # For any thread, so that they come out at the first chance: they make every call slow.
        self._traps = native.add_traps(addresses, self._caught)

    def _caller(self, thread: Thread) -> Frame | None:
        return self._process.inspector.whole_stack(thread).first_python()

    def _caught(self, halt: Halt) -> bool:
        native, agent = self._process.native, self._process.agent
        if agent and agent.is_behind and halt.thread.tid == agent.listener_tid:
            return False  # It is reading the same orders, and may not get to finish.
        native.remove_traps(self._traps)
        if agent is None or not agent.is_behind:
            return False
        native.debugger.write([agent.mail()])
        calls.divert(native, halt.thread, halt.top, agent.wake_address, lambda *_: None)
        return True
