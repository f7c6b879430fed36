"""What all the processes of a session share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from torchdbg import cancel
from torchdbg.operators import wire
from torchdbg.operators.catalog import Catalog
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.records import Records
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.breakpoints import Breakpoints
from torchdbg.session.events import Catch, Listener
from torchdbg.session.lines import Lines
from torchdbg.session.loop import Loop
from torchdbg.values.torch_layout import TorchLayout

if TYPE_CHECKING:
    from torchdbg.session.process import Process


class Interruptible(Protocol):
    def interrupt(self) -> None: ...


@dataclass
class Settings:
    # Whether `step` passes over the Python of torch, other packages and the standard library.
    skip_libraries: bool = True
    # Off once the user has let the script go.
    stops: bool = True
    # Off under `--wait` and `trace`, where pdb.set_trace() also stays pdb's.
    uses_gdb: bool = True
    catches: frozenset[Catch] = frozenset()


@dataclass
class Context:
    interpreter: Interpreter
    emit: Listener
    torch: Callable[[], TorchInstall]
    breakpoints_changed: Callable[[], None]
    loop: Loop = field(default_factory=Loop)
    breakpoints: Breakpoints = field(default_factory=Breakpoints)
    settings: Settings = field(default_factory=Settings)
    lines: Lines = field(init=False)
    # What the processes of a script that we started write down: their labels and samples.
    records: Records | None = None
    # Where the watchers of a script that we started keep their journals.
    folder: Path | None = None
    # How many calls each process is to record for `trace`.
    trace_limit: int = 0
    # Whether operators are still counted though nothing is to stop, for `trace` or a note at exit.
    keeps_counting: bool = False
    # Called when a process has started or has loaded torch, while its agent is parked.
    at_milestone: list[Callable[[Process], None]] = field(default_factory=list)

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.torch())

    @functools.cached_property
    def layout(self) -> TorchLayout:
        return TorchLayout.from_json(self.torch().probe("torch"))

    @functools.cached_property
    def probed(self) -> dict[str, Any]:
        return wire.probe_all(self.torch())

    def wait(self, done: Callable[[], object], target: Interruptible) -> None:
        """Run the loop. A request to cancel interrupts the target instead of the wait."""
        while not done():
            if cancel.take():
                target.interrupt()
            else:
                self.loop.run_once()
