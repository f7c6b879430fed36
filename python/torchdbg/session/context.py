"""What all the processes of a session share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from torchdbg import cancel
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.breakpoints import Breakpoints
from torchdbg.session.events import Listener
from torchdbg.session.loop import Loop


class Interruptible(Protocol):
    def interrupt(self) -> None: ...


@dataclass
class Settings:
    # Whether `step` passes over the Python of torch, other packages and the standard library.
    skip_libraries: bool = True
    # Off once the user has let the script go.
    stops: bool = True
    takes_over_pdb: bool = True


@dataclass
class Context:
    interpreter: Interpreter
    emit: Listener
    torch: Callable[[], TorchInstall]
    breakpoints_changed: Callable[[], None]
    loop: Loop = field(default_factory=Loop)
    breakpoints: Breakpoints = field(default_factory=Breakpoints)
    settings: Settings = field(default_factory=Settings)

    def wait(self, done: Callable[[], object], target: Interruptible) -> None:
        """Run the loop. A request to cancel interrupts the target instead of the wait."""
        while not done():
            if cancel.take():
                target.interrupt()
            else:
                self.loop.run_once()
