"""What all the processes of a session share."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from torchdbg import cancel
from torchdbg.operators import wire
from torchdbg.operators.catalog import Catalog
from torchdbg.overlay.model import Overlay
from torchdbg.process.interpreter import Interpreter
from torchdbg.process.records import Records
from torchdbg.process.torch_install import TorchInstall
from torchdbg.session.breakpoints import Breakpoints
from torchdbg.session.echoes import Echoes
from torchdbg.session.events import Catch, Listener
from torchdbg.session.holds import Holds
from torchdbg.session.lines import Lines
from torchdbg.session.loop import Loop
from torchdbg.session.narrowing import Narrowing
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
    # For Catch.NAN, the number of the first one to stop at, as `run --nan` gives it.
    nan_at: int | None = None
    narrowing: Narrowing = field(default_factory=Narrowing)

    @property
    def may_stop(self) -> bool:
        return self.stops and self.uses_gdb


@dataclass
class Context:
    interpreter: Interpreter
    emit: Listener
    torch: Callable[[], TorchInstall]
    breakpoints_changed: Callable[[], None]
    processes: Mapping[int, Process]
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
    # Edited overlays, which every process wants whatever the breakpoints are.
    edits: list[Overlay] = field(default_factory=list)
    holds: Holds = field(default_factory=Holds)
    echoes: Echoes = field(default_factory=Echoes)
    # Whether any process has fitted the narrowing.
    has_had_chosen: bool = False
    # Called when a process has started, loaded torch or taken a role, while its agent is parked.
    at_milestone: list[Callable[[Process], None]] = field(default_factory=list)
    _turns: collections.deque[Callable[[], None]] = field(default_factory=collections.deque)

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.torch())

    @functools.cached_property
    def layout(self) -> TorchLayout:
        return TorchLayout.from_json(self.torch().probe("torch"))

    @functools.cached_property
    def probed(self) -> dict[str, Any]:
        return wire.probe_all(self.torch())

    def in_turn(self, work: Callable[[], None]) -> None:
        """For work that runs the loop. With many processes it would otherwise nest without end."""
        self._turns.append(work)
        if len(self._turns) == 1:
            self._take_turns()

    def _take_turns(self) -> None:
        try:
            while self._turns:
                self._turns[0]()
                self._turns.popleft()
        finally:
            if self._turns:  # One has failed, and the others must not stay parked.
                self._turns.popleft()
                self._take_turns()

    def wait(self, done: Callable[[], object], target: Interruptible) -> None:
        """Run the loop. A request to cancel interrupts the target instead of the wait."""
        while not done():
            if cancel.take():
                target.interrupt()
            else:
                self.loop.run_once()
