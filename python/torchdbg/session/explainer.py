"""`why`: gathering what is known of a breakpoint that has not been hit."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from torchdbg.diagnose.never_hit import Code, Evidence, code_reasons, operator_reasons
from torchdbg.errors import TorchdbgError
from torchdbg.operators import tally
from torchdbg.session.breakpoints import (
    Breakpoint,
    Elements,
    ExtensionLine,
    NativeFunction,
    NativeLine,
    OperatorCall,
    PythonLine,
    describe,
)
from torchdbg.session.context import Context
from torchdbg.session.events import State
from torchdbg.session.own_libraries import own_file
from torchdbg.symbols.binary import open_binary
from torchdbg.symbols.origins import origins

if TYPE_CHECKING:
    from torchdbg.session.process import Process

# The watcher's tally says nothing about these.
_UNCOUNTED = PythonLine | ExtensionLine | Elements


class Explainer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tally_file: int | None = None
        self._earlier: dict[int, Counter[str]] = {}
        self._released: list[Breakpoint] = []

    def open_tally(self, folder: Path) -> None:
        """It stays open, since the folder goes when the script does."""
        self._tally_file = os.open(folder / "tally", os.O_RDWR | os.O_CREAT, 0o600)
        # Writing to a hole in a mapped file would kill the target if the disk were full.
        os.posix_fallocate(self._tally_file, 0, tally.SIZE)

    def close(self) -> None:
        if self._tally_file is not None:
            os.close(self._tally_file)

    def note_new(self, breakpoint: Breakpoint, main: Process) -> None:
        if counted := self._tally(main):
            self._earlier[breakpoint.number] = counted.in_chosen

    @property
    def unhit(self) -> list[Breakpoint]:
        return [each for each in self._context.breakpoints.enabled if not each.hits]

    def remember_unhit(self) -> bool:
        """Before they are removed for the rest of the run. Return whether to go on counting."""
        self._released += self.unhit
        return any(not isinstance(each.target, _UNCOUNTED) for each in self._released)

    def at_exit(self, main: Process) -> list[str]:
        return [
            "\n  ".join([f"{describe(each)} was never hit.", *self.reasons(each, main)])
            for each in (*self._released, *self.unhit)
        ]

    def so_far(self, breakpoint: Breakpoint, main: Process) -> str:
        reasons = self.reasons(breakpoint, main)
        return "\n  ".join([f"{describe(breakpoint)} has not been hit.", *reasons])

    def reasons(self, breakpoint: Breakpoint, main: Process) -> list[str]:
        """Sentences, the likeliest cause first."""
        if not breakpoint.enabled:
            return [f"It is disabled. `enable {breakpoint.number}` turns it on."]
        is_released = any(each is breakpoint for each in self._released)
        unplaced = main.unplaced.get(breakpoint.number)
        if main.state is not State.GONE and not is_released:
            unplaced = main.placement.why_not_placed(breakpoint)
        if unplaced and unplaced.startswith("cannot"):
            return [f"It {unplaced}"]
        narrowing = self._context.settings.narrowing
        if narrowing and not self._context.has_had_chosen:
            return [f"It is only for {narrowing}, and there has been no such process."]
        released = ["It was removed when the script was let go, and may have been reached later."]
        if is_released and (
            own_file(breakpoint.target) or isinstance(breakpoint.target, _UNCOUNTED)
        ):
            return released
        try:
            found = self._reasons(breakpoint, main, bool(unplaced), is_released)
        except TorchdbgError as error:
            found = [f"The cause could not be looked into: {error}"]
        return found + released * is_released

    def _reasons(
        self, breakpoint: Breakpoint, main: Process, is_pending: bool, is_released: bool
    ) -> list[str]:
        target, condition = breakpoint.target, breakpoint.condition
        either = "Its condition has not held, or the line" if condition else "The line"
        narrowing = self._context.settings.narrowing
        has_not_run = f"{either} has not run" + f" in {narrowing}" * bool(narrowing)
        if isinstance(target, PythonLine):
            return [f"{has_not_run}. Code that torch.compile has compiled does not count."]
        if isinstance(target, Elements):
            return [f"No element of {target.expression} has been seen to change."]
        if (own := own_file(target)) and is_pending and not breakpoint.reached_child:
            return [f"No extension that is known to be built from {own} has been loaded."]
        counted, earlier = self._tally(main), self._earlier.get(breakpoint.number, Counter())
        if counted:
            counted.in_chosen -= earlier
        narrowed = f"Breakpoints are only for {narrowing}." * bool(narrowing)
        evidence = Evidence(self._context.catalog, counted, earlier, narrowed, is_released)
        if isinstance(target, OperatorCall):
            return operator_reasons(target.selection, condition, evidence)
        if isinstance(target, ExtensionLine):
            return [f"{has_not_run}."]
        return code_reasons(self._code(target), condition, evidence)

    def _tally(self, main: Process) -> tally.Tally | None:
        if self._tally_file is not None:
            data: bytes | None = os.pread(self._tally_file, tally.SIZE, 0)
        else:
            data = None
            with contextlib.suppress(TorchdbgError):
                data = main.placement.watcher.tally_bytes()
        return tally.Tally.decode(data) if data else None

    @staticmethod
    def _code(target: NativeLine | NativeFunction) -> Code:
        if isinstance(target, NativeLine):
            around = [
                each
                for overlay in target.overlays
                for each in overlay.functions
                if each.first_line <= target.line <= each.last_line
            ]
            # Its lambdas have the line too.
            names = [min(around, key=lambda each: len(each.name)).name] if around else []
            variants = frozenset(each.variant for each in target.overlays)
            return Code(names, [str(target.file)], variants, target.line)
        entries = ((open_binary(path), address) for path, address in target.entries[:16])
        pairs = [(each, found) for each, at in entries if (found := each.index.at(at))]
        places = [origin for pair in pairs for origin in origins(*pair)[:1]]
        return Code(
            [function.name for _, function in pairs],
            list(dict.fromkeys(each.path for each in places)),
            frozenset(each.variant for each in places),
            may_be_inlined=not all(each.exported and each.is_strong for _, each in pairs),
        )
