"""A session on a core file: one process, in a C++ stop that never ends."""

import contextlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchdbg.errors import TorchdbgError
from torchdbg.process.core_file import Core
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.origin import interpreter_for
from torchdbg.session.events import Reason
from torchdbg.session.session import Session
from torchdbg.stack.roles import inferred_role


@dataclass(frozen=True)
class _Unknown(Interpreter):
    reason: str = ""

    def probe(self, name: str, torch: Path | None = None) -> Any:
        raise TorchdbgError(self.reason)


def interpreter_of(core: Core, chosen: Interpreter | None) -> Interpreter:
    """Without one the C++ frames can still be shown, and a Python frame says what is missing."""
    try:
        return interpreter_for(core.pid, chosen)
    except TorchdbgError as error:
        return _Unknown(Path("python"), reason=str(error))


def open_core(session: Session, core: Core, source: Path | None) -> str:
    """Stop in the thread that took the signal, and return a line that says whose core it is."""
    session.attach(core.pid, source)
    process = session.main
    threads = process.inspector.threads()
    thread = next((each for each in threads if each.tid == core.notes.tid), threads[0])
    if core.signal:
        top = process.native.unwinder.walk(thread, 1)[0][0]
        process.native_stops.stop_at(Reason.SIGNAL, thread, top, detail=core.signal)
    arguments, environment = core.start
    python, frames = None, []
    with contextlib.suppress(TorchdbgError):
        python = process.inspector.interpreter()
        frames = [python.frames(each.ident) for each in threads]
    role = inferred_role(python, frames, environment)
    facts = filter(None, (f"core of pid {core.pid}", role.label, role.doing, core.ending))
    return f"{', '.join(facts)}: {shlex.join(arguments)}"
